"""`scan` and `rewrite`, for a code object or any file that holds some."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from hotswap import containers, lazy
from hotswap.api import buffers, registry
from hotswap.containers.base import machine
from hotswap.errors import Unsupported
from hotswap.options import Options, from_keywords
from hotswap.rewriter import pipeline, report
from hotswap.rewriter.pipeline import Result, Scan

if TYPE_CHECKING:
    from hotswap.api.audit import Audit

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
def rewrite(data: bytes, *, exclude: Iterable[str] = (), **options: Any) -> Result:
    """Rewrite gfx1250 B0 code for A0. Raises `Refused`, with every obstacle, rather than guess."""
    result, unsupported, _ = rewrite_and_audit(buffers.snapshot(data), from_keywords(**options), exclude)
    if unsupported:
        raise Unsupported(unsupported, result.data)
    return result


class Audited(NamedTuple):
    result: Result
    unsupported: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def rewrite_and_audit(data: bytes, options: Options, exclude: Iterable[str], **how: Any) -> Audited:
    """`how` is for `rewrite_file`."""
    if found := audit_of_unclaimed(data, options, exclude):
        return Audited(untouched(data, options), found.unsupported, found.notes)
    return audit_result(data, rewrite_file(data, options, **how), options, exclude)


def untouched(data: bytes, options: Options) -> Result:
    return Result([data], False, {}, (), lambda: report.empty_report(False, False, (), options.policy))


def audit_result(data: bytes, result: Result, options: Options, exclude: Iterable[str]) -> Audited:
    if containers.is_lone_object(data):
        return Audited(result)
    output = result.parts[0] if len(result.parts) == 1 else result.data
    found = lazy.audit.of_data(output, options, lazy.audit.Exclusions(exclude))
    return Audited(result, found.unsupported, found.notes)


def audit_of_unclaimed(data: bytes, options: Options, exclude: Iterable[str]) -> "Audit | None":
    """For a file that is neither an object nor a container, and yet has GPU code in it or is an archive."""
    if containers.is_object(data) or containers.recognises(memoryview(data)):
        return None
    found = lazy.audit.of_data(data, options, lazy.audit.Exclusions(exclude))
    if machine(data) is None and containers.formats.is_archive(data):
        return found  # An image's layer or a tarball is good input even with no code in it.
    # Of an object for another GPU, the reader's error says more than a note.
    return found if found.unsupported or (found != lazy.audit.Audit() and machine(data) is None) else None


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
    data: bytes,
    *,
    enable: Iterable[str] = (),
    disable: Iterable[str] = (),
    policy: str = "compiler",
    exclude: Iterable[str] = (),
) -> Scan:
    """Count what needs rewriting, by rule and kernel."""
    return scan_file(data, from_keywords(enable=enable, disable=disable, policy=policy), exclude)


def scan_file(
    data: bytes, options: Options, exclude: Iterable[str] = (), places: dict[str, str] | None = None
) -> Scan:
    """`places` gains the place with which each key of `kernels` starts, since a name may hold ": " too."""
    buffers.check(data)
    if found := audit_of_unclaimed(data, options, exclude):
        return scan_of(found)
    counted = _scan_claimed(data, options, {} if places is None else places)
    if containers.is_lone_object(data):
        return counted
    found = lazy.audit.of_data(data, options, lazy.audit.Exclusions(exclude))
    exempt = counted.exempt and not found.unsupported
    return counted._replace(exempt=exempt, unsupported=found.unsupported, notes=found.notes)


def scan_of(found: "Audit") -> Scan:
    return Scan({}, {}, 0, unsupported=found.unsupported, notes=found.notes)


def _scan_claimed(data: bytes, options: Options, places: dict[str, str]) -> Scan:
    rules = registry.choose(options)
    if not containers.recognises(memoryview(data)):
        return pipeline.scan(data, rules, options)
    scans = []
    for place, contents in containers.objects(data):
        with containers.within(place):
            scans.append((place, pipeline.scan(contents, rules, options)))
    places.update({f"{place}: {name}": place for place, each in scans for name in each.kernels})
    return Scan(
        dict(sum((Counter(each.counts) for _, each in scans), Counter())),
        {f"{place}: {name}": counts for place, each in scans for name, counts in each.kernels.items()},
        sum(each.instructions for _, each in scans),
        tuple(site._replace(member=place) for place, each in scans for site in each.refused),
        tuple(f"{place}: {warning}" for place, each in scans for warning in each.warnings),
        bool(scans) and all(each.exempt for _, each in scans),
        rewritten_by=tuple(
            entry._replace(member=place) for place, each in scans for entry in each.rewritten_by
        ),
    )
