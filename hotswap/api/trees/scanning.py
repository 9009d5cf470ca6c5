"""Scans the files of a tree."""

from collections.abc import Iterable

from hotswap.api import registry
from hotswap.api.audit import Audit, Exclusions
from hotswap.api.objects import scan_file, scan_of
from hotswap.api.trees import auditing, walk
from hotswap.errors import BadInput
from hotswap.options import from_keywords
from hotswap.rewriter.pipeline import Scan


def scan_tree(
    root: walk.Path,
    *,
    enable: Iterable[str] = (),
    disable: Iterable[str] = (),
    policy: str = "compiler",
    exclude: Iterable[str] = (),
) -> dict[str, Scan | BadInput]:
    """Scan each container and each file with gfx1250 code under `root`. An unreadable one gives its error."""
    options = from_keywords(enable=enable, disable=disable, policy=policy)
    registry.choose(options)  # so that a wrong name is not blamed on each file
    found: dict[str, Scan | BadInput] = {}
    excluded = Exclusions(exclude)
    for path, data in auditing.files(root, options, excluded):
        try:
            if isinstance(data, BadInput):
                raise data
            if not isinstance(data, Audit):
                with walk.examining():
                    found[path] = scan_file(data, options, excluded)
            elif data.found_code:
                found[path] = scan_of(data)
        except BadInput as error:
            found[path] = BadInput(str(error))  # The traceback would keep the file in memory.
    return found
