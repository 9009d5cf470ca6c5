"""An object's code, with each analysis run only if something asks for it."""

from bisect import bisect_right
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from hotswap import lazy
from hotswap.elf import CodeObject
from hotswap.rewriter.analysis.control.flow import find_flow
from hotswap.rewriter.analysis.control.text import Text
from hotswap.rewriter.analysis.graph import Graph
from hotswap.rewriter.analysis.modes import Modes
from hotswap.rewriter.analysis.paths import Paths
from hotswap.rewriter.analysis.replay import mask_may_change
from hotswap.rewriter.analysis.sgpr_liveness import Scalars
from hotswap.rewriter.arrays import Flags

if TYPE_CHECKING:
    from hotswap.rewriter.analysis.vgpr_liveness import Vectors


class Program:
    def __init__(self, code_object: CodeObject) -> None:
        self.object = code_object
        self.text = Text(code_object)
        self.flow = find_flow(code_object, self.text)
        self.code, self.functions = self.flow.code, self.flow.functions
        self.paths = Paths(self.flow)
        # No reference leads back here, so the arrays are freed at once and the next object reuses their
        # memory.
        self._build_graph = cache(partial(Graph, self.flow))
        self.modes = Modes(self.flow, self._build_graph)
        self._vectors: dict[int, Vectors] = {}

    def family_of(self, index: int) -> int:
        return int(self.graph.family_of_function.item(bisect_right(self.functions.firsts.data, index) - 1))

    def vectors(self, family: int) -> "Vectors":
        if family not in self._vectors:
            self._vectors[family] = lazy.vgpr_liveness.Vectors(self.graph, self.modes, family)
        return self._vectors[family]

    @cached_property
    def graph(self) -> Graph:
        return self._build_graph()

    @cached_property
    def scalars(self) -> Scalars:
        return Scalars(self.graph)

    @cached_property
    def mask_may_change(self) -> Flags:
        return mask_may_change(self.flow)
