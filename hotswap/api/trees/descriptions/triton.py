"""The group files of a Triton cache. They name a kernel's files by path, so a copy loads the original's."""

import json
import os


def is_description(path: str) -> bool:
    return path.endswith(".json") and os.path.basename(path).startswith("__grp__")


def child_paths(data: bytes) -> dict[str, str]:
    """Empty unless it is the group of a kernel for an AMD GPU."""
    try:
        paths = {name: os.fspath(path) for name, path in json.loads(data)["child_paths"].items()}
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return {}
    return paths if any(name.endswith(".hsaco") for name in paths) else {}


def relocated(data: bytes, directory: str, *, only_live: bool) -> bytes:
    """With each path leading to the file of that name in `directory`.

    `only_live` spares a path that leads nowhere, since the cache may be on its way to that place.
    """
    paths = child_paths(data)
    moved = {}
    for name, path in paths.items():
        own = os.path.join(os.path.realpath(directory), os.path.basename(path))
        if not os.path.dirname(path) or not os.path.isfile(own):
            continue
        is_live = os.path.exists(path)
        is_own = is_live and os.path.samefile(os.path.dirname(path), directory)
        if not is_own and (is_live or not only_live):
            moved[name] = own
    return json.dumps(json.loads(data) | {"child_paths": paths | moved}).encode() if moved else data
