"""A small tile compiler: a kernel written in Python becomes a gfx1250 code object."""

from hotswap.compiler import tile
from hotswap.compiler.cases import case
from hotswap.compiler.frontend.source import load
from hotswap.compiler.pipeline import Compiled, compile
from hotswap.compiler.rejection import Rejection

__all__ = ["Compiled", "Rejection", "case", "compile", "load", "tile"]
