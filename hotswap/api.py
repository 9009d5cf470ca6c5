"""`scan` and `rewrite`, for a code object or any file or directory that holds some."""

import os
from collections import Counter
from collections.abc import Iterable
from mmap import mmap

from hotswap import containers
from hotswap.errors import BadInput
from hotswap.rewriter import pipeline
from hotswap.rewriter.pipeline import Options, Result, Scan


def is_container(data: object) -> bool:
    """Anything else is taken for a bare code object, whose reader says best what is wrong with it."""
    if not isinstance(data, bytes | bytearray | memoryview | mmap):
        raise BadInput(f"the input must be given as bytes, not as {type(data).__name__}")
    return containers.recognises(memoryview(data))


def rewrite(
    data: bytes,
    *,
    placement: str = "auto",
    k128: str = "split",
    enable: Iterable[str] = (),
    disable: Iterable[str] = (),
    target: str = "gfx1250",
) -> Result:
    """Rewrite gfx1250 B0 code for A0. Raises `Refused`, with every obstacle, rather than guess."""
    options = Options.checked(placement, k128, enable, disable, target)
    if not is_container(data):
        return pipeline.rewrite(data, options)
    from hotswap.batch import Batch

    done = Batch(options).rewrite(data)
    output = bytes(data) if done.parts is None else b"".join(done.parts)

    def build_report() -> dict[str, object]:
        # Keeping every object's analysis, in case of a report, would take more memory than the file.
        return Batch(options, with_reports=True).rewrite(data).report()

    return Result(output, done.parts is not None, done.counts, done.warnings, build_report)


def scan(data: bytes, *, enable: Iterable[str] = (), disable: Iterable[str] = ()) -> Scan:
    """Count what needs rewriting, by rule and kernel."""
    options = Options.checked(enable=enable, disable=disable)
    if not is_container(data):
        return pipeline.scan(data, options)
    scans = []
    for place, contents in containers.objects(data):
        with containers.within(place):
            scans.append((place, pipeline.scan(contents, options)))
    return Scan(
        dict(sum((Counter(each.counts) for _, each in scans), Counter())),
        {f"{place}: {name}": counts for place, each in scans for name, counts in each.kernels.items()},
        sum(each.instructions for _, each in scans),
        tuple(site._replace(member=place) for place, each in scans for site in each.refused),
        tuple(f"{place}: {warning}" for place, each in scans for warning in each.warnings),
        bool(scans) and all(each.exempt for _, each in scans),
    )


def scan_tree(
    root: str | os.PathLike[str], *, enable: Iterable[str] = (), disable: Iterable[str] = ()
) -> dict[str, Scan | BadInput]:
    """Scan each code object and container under `root`. A file that cannot be read gives its error."""
    from hotswap.trees.walk import code_files

    options = Options.checked(enable=enable, disable=disable)
    found: dict[str, Scan | BadInput] = {}
    for path, data in code_files(root):
        try:
            if isinstance(data, BadInput):
                raise data
            found[path] = scan(data, enable=options.enable, disable=options.disable)
        except BadInput as error:
            found[path] = BadInput(str(error))  # The traceback would keep the file in memory.
    return found
