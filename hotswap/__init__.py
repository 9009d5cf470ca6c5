"""Rewrites AMDGPU code objects built for gfx1250 stepping B0 so that they run on stepping A0."""

from importlib import import_module
from typing import TYPE_CHECKING

from hotswap.errors import BadInput, Error, Refused

if TYPE_CHECKING:
    from hotswap.api import rewrite, scan, scan_tree
    from hotswap.rewriter.pipeline import Result, Scan
    from hotswap.trees.comparison import verify_tree
    from hotswap.trees.outcome import TreeResult
    from hotswap.trees.rewriting import rewrite_tree
    from hotswap.verification import verify
    from hotswap.verifier.verdict import Verification

__all__ = [
    "BadInput",
    "Error",
    "Refused",
    "Result",
    "Scan",
    "TreeResult",
    "Verification",
    "rewrite",
    "rewrite_tree",
    "scan",
    "scan_tree",
    "verify",
    "verify_tree",
]

# Loaded on first use, so that each command pays only for what it needs.
_HOMES = dict.fromkeys(("Result", "Scan"), "hotswap.rewriter.pipeline")
_HOMES |= dict.fromkeys(("rewrite", "scan", "scan_tree"), "hotswap.api")
_HOMES |= {"Verification": "hotswap.verifier.verdict", "verify": "hotswap.verification"}
_HOMES |= {"TreeResult": "hotswap.trees.outcome", "rewrite_tree": "hotswap.trees.rewriting"}
_HOMES |= {"verify_tree": "hotswap.trees.comparison"}


def __getattr__(name: str) -> object:
    if name in ("compiler", "emulator"):
        return import_module(f"hotswap.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'hotswap' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
