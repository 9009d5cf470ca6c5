"""Runs gfx1250 kernels on the CPU, as stepping B0 or A0."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotswap.emulator.execution.launcher import Run, launch
    from hotswap.emulator.wave import Fault

__all__ = ["Fault", "Run", "launch"]

# Loaded on first use: the verifier needs the semantics without the launcher.
_HOMES = {"Fault": "wave", "Run": "execution.launcher", "launch": "execution.launcher"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
