"""Scans the files of a tree."""

from collections.abc import Iterable

from hotswap.api import registry
from hotswap.api.objects import scan_file
from hotswap.api.trees import walk
from hotswap.errors import BadInput
from hotswap.options import from_keywords
from hotswap.rewriter.pipeline import Scan


def scan_tree(
    root: walk.Path, *, enable: Iterable[str] = (), disable: Iterable[str] = (), policy: str = "compiler"
) -> dict[str, Scan | BadInput]:
    """Scan each code object and container under `root`. A file that cannot be read gives its error."""
    options = from_keywords(enable=enable, disable=disable, policy=policy)
    registry.choose(options)  # so that a wrong name is not blamed on each file
    found: dict[str, Scan | BadInput] = {}
    for path, data in walk.code_files(root):
        try:
            if isinstance(data, BadInput):
                raise data
            with walk.examining():
                found[path] = scan_file(data, options)
        except BadInput as error:
            found[path] = BadInput(str(error))  # The traceback would keep the file in memory.
    return found
