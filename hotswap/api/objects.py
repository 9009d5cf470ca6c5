"""`scan` and `rewrite`, for a code object or any file that holds some."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from hotswap import containers, lazy
from hotswap.api import buffers, registry
from hotswap.options import Options, from_keywords
from hotswap.rewriter import pipeline
from hotswap.rewriter.pipeline import Result, Scan

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_options(function: Function) -> Function:
    """Spell out `**options` in the signature that `help` and `inspect` show."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in Options._field_defaults.items()
    ]
    parameters = sorted([*options, *own], key=lambda parameter: parameter.kind)
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function


@takes_options
def rewrite(data: bytes, **options: Any) -> Result:
    """Rewrite gfx1250 B0 code for A0. Raises `Refused`, with every obstacle, rather than guess."""
    return rewrite_file(buffers.snapshot(data), from_keywords(**options))


def rewrite_file(
    data: bytes,
    options: Options,
    *,
    jobs: int = 1,
    with_report: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Result:
    """`with_report` says that the report will be asked for, which saves a container a second rewrite."""
    rules = registry.choose(options)
    # Anything else is taken for a bare code object, whose reader says best what is wrong with it.
    if not containers.recognises(data):
        return pipeline.rewrite(data, rules, options)
    with lazy.batch.Batch(options, jobs=jobs, with_reports=with_report) as batch:
        return batch.rewrite(data, progress)


def scan(
    data: bytes, *, enable: Iterable[str] = (), disable: Iterable[str] = (), policy: str = "compiler"
) -> Scan:
    """Count what needs rewriting, by rule and kernel."""
    return scan_file(data, from_keywords(enable=enable, disable=disable, policy=policy))


def scan_file(data: bytes, options: Options) -> Scan:
    rules = registry.choose(options)
    buffers.check(data)
    if not containers.recognises(memoryview(data)):
        return pipeline.scan(data, rules, options)
    scans = []
    for place, contents in containers.objects(data):
        with containers.within(place):
            scans.append((place, pipeline.scan(contents, rules, options)))
    return Scan(
        dict(sum((Counter(each.counts) for _, each in scans), Counter())),
        {f"{place}: {name}": counts for place, each in scans for name, counts in each.kernels.items()},
        sum(each.instructions for _, each in scans),
        tuple(site._replace(member=place) for place, each in scans for site in each.refused),
        tuple(f"{place}: {warning}" for place, each in scans for warning in each.warnings),
        bool(scans) and all(each.exempt for _, each in scans),
    )
