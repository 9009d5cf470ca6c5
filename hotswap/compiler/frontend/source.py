"""Runs a user's Python file, to find its kernels and cases."""

import importlib.util
import io
import linecache
import os
import sys
from types import ModuleType
from typing import Any

from hotswap.compiler.frontend.kernel import Kernel, python_error
from hotswap.compiler.rejection import Rejection
from hotswap.errors import BadInput, printable

LARGEST_SOURCE = 16 << 20


def run_file(path: str | os.PathLike[str]) -> list[Any]:
    """The values of the file's global variables. Like a script, it can import its neighbours."""
    path = os.fspath(path)
    try:
        with open(path, "rb") as file:
            source = file.read(LARGEST_SOURCE + 1)
    except OSError as error:
        raise BadInput(f"{printable(path)}: {error.strerror}") from error
    if len(source) > LARGEST_SOURCE or b"\0" in source:
        raise BadInput(
            f"{printable(path)}: not a Python source file in UTF-8 of at most {LARGEST_SOURCE >> 20} MiB"
        )
    module, directory = ModuleType("hotswap_kernel"), os.path.dirname(os.path.abspath(path))
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look their module up
    sys.path.insert(0, directory)
    try:
        text = importlib.util.decode_source(source)
        # The language reads each kernel's source again, and must see what ran even if the file changes.
        linecache.cache[path] = len(text), None, io.StringIO(text).readlines(), path
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    except Rejection:
        raise
    except (Exception, SystemExit) as error:
        raise python_error(error, path) from error
    finally:
        sys.path.remove(directory)
    return list(vars(module).values())


def load(path: str | os.PathLike[str], name: str | None = None) -> Kernel:
    """The file's only kernel, or the one with that name."""
    return choose(os.fspath(path), run_file(path), name)


def choose(path: str, values: list[Any], name: str | None) -> Kernel:
    kernels = {value.name: value for value in values if isinstance(value, Kernel)}
    if not kernels:
        raise BadInput(f"{printable(path)}: no function is decorated with tile.kernel")
    if name is None and len(kernels) == 1:
        return next(iter(kernels.values()))
    if name is None or name not in kernels:
        raise BadInput(f"{printable(path)}: name one of its kernels: {', '.join(kernels)}")
    return kernels[name]
