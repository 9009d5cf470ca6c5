"""Estimates the cycles that a kernel's loops take on A0, before and after a rewrite. Nothing is measured."""

from .blocks import Blocks
from .comparison import (
    Comparison,
    KernelCost,
    changed_kernels,
    check_same_kernels,
    compare,
    compare_kernels,
    estimate,
)
from .pricing import Line, Pass, Prices, Range, cycles_by_opcode

__all__ = [
    "Blocks",
    "Comparison",
    "KernelCost",
    "Line",
    "Pass",
    "Prices",
    "Range",
    "changed_kernels",
    "check_same_kernels",
    "compare",
    "compare_kernels",
    "cycles_by_opcode",
    "estimate",
]
