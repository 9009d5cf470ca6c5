"""Rewrites AMDGPU code objects built for gfx1250 stepping B0 so that they run on stepping A0."""

from importlib import import_module
from typing import TYPE_CHECKING

from hotswap.errors import BadInput, Error, Refused, Unsupported

if TYPE_CHECKING:
    from hotswap.api.objects import rewrite, scan
    from hotswap.api.trees.comparison import verify_tree
    from hotswap.api.trees.outcome import TreeResult
    from hotswap.api.trees.rewriting import rewrite_tree
    from hotswap.api.trees.scanning import scan_tree
    from hotswap.api.verification import verify
    from hotswap.rewriter.pipeline import Result, Scan
    from hotswap.verifier.verdict import Verification

__all__ = [
    "BadInput",
    "Error",
    "Refused",
    "Result",
    "Scan",
    "TreeResult",
    "Unsupported",
    "Verification",
    "rewrite",
    "rewrite_tree",
    "scan",
    "scan_tree",
    "verify",
    "verify_tree",
]

# Imported on first use, as in `lazy`, so that each caller pays only for what it needs.
_HOMES = {
    "Result": "hotswap.rewriter.pipeline",
    "Scan": "hotswap.rewriter.pipeline",
    "TreeResult": "hotswap.api.trees.outcome",
    "Verification": "hotswap.verifier.verdict",
    "rewrite": "hotswap.api.objects",
    "rewrite_tree": "hotswap.api.trees.rewriting",
    "scan": "hotswap.api.objects",
    "scan_tree": "hotswap.api.trees.scanning",
    "verify": "hotswap.api.verification",
    "verify_tree": "hotswap.api.trees.comparison",
}


def __getattr__(name: str) -> object:
    if name in ("compiler", "emulator"):
        return import_module(f"hotswap.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'hotswap' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
