"""Estimates the cycles that a kernel's loops take on A0, before and after a rewrite. Nothing is measured."""

from .comparison import Comparison, KernelCost, compare, estimate
from .pricing import Line, Pass, Prices, Range

__all__ = ["Comparison", "KernelCost", "Line", "Pass", "Prices", "Range", "compare", "estimate"]
