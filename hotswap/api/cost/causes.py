"""Traces the cost of each kernel to the rules that edit it."""

from collections import defaultdict

import numpy as np

from hotswap.api import registry
from hotswap.cycles import Pass
from hotswap.errors import BadInput
from hotswap.isa import opcode_mask
from hotswap.options import Options, from_text
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, indices
from hotswap.rewriter.editing.edits import Edits

K128 = opcode_mask("v_wmma_(f32|f16)_16x16x128_(fp8|bf8)_(fp8|bf8)")
HALF_OF_K128 = opcode_mask("v_wmma_(f32|f16)_16x16x64_(fp8|bf8)_(fp8|bf8)")
SCALE16 = opcode_mask("v_wmma_scale16_f32_16x16x128_f8f6f4")


class Causes:
    """The sites of one rewrite of an object, without those of the rules in `unapplied`."""

    def __init__(self, edits: Edits, unapplied: frozenset[str] = frozenset()) -> None:
        program, patched = edits.program, edits.patched
        graph = self._graph = program.graph
        self._families: list[int] = graph.family_of_function[program.functions.of_kernels].tolist()
        self._sites = {rule: sites for rule, sites in edits.sites.items() if rule not in unapplied}

        self._in_family: dict[int, dict[str, int]] = defaultdict(dict)
        for rule, sites in self._sites.items():
            for family, count in _tally(graph.family_of(sites)):
                self._in_family[family][rule] = count

        self._rounding: dict[int, set[str]] = defaultdict(set)
        changes = [() if unapplied.intersection(each.rules) else each.rounding for each in patched.outcomes]
        for change in set().union(*changes):
            sites = patched.sites[patched.each([change in each for each in changes]) > 0]
            for family, _ in _tally(graph.family_of(sites)):
                self._rounding[family].add(change)

    def in_kernel(self, row: int) -> dict[str, int]:
        return self._in_family.get(self._families[row], {})

    def rounding(self, row: int) -> tuple[str, ...]:
        return tuple(sorted(self._rounding.get(self._families[row], ())))

    def on_passes(self, passes: list[Pass]) -> list[dict[str, int]]:
        """For each pass through the original, its sites by rule, most first."""
        blocks = indices([block for each in passes for block in each.way.blocks])
        owners = np.repeat(np.arange(len(passes)), indices([len(each.way.blocks) for each in passes]))
        found: list[list[tuple[str, int]]] = [[] for _ in passes]
        for rule, sites in self._sites.items():
            in_block = np.bincount(self._graph.block_of(sites), minlength=len(self._graph.firsts))
            counts = indices(np.bincount(owners, in_block[blocks], len(passes)))
            for owner in np.flatnonzero(counts).tolist():
                found[owner].append((rule, counts.item(owner)))
        return [dict(sorted(each, key=lambda pair: -pair[1])) for each in found]


def _tally(values: Indices) -> list[list[int]]:
    pairs: list[list[int]] = np.stack(np.unique(values, return_counts=True), 1).tolist()
    return pairs


def options_of(original: Program, rewritten: Program) -> Options:
    """Those that a given rewrite records, or else the ones that explain its code."""
    if len(rewritten.object.rewrites) > len(original.object.rewrites):
        try:
            recorded = from_text(rewritten.object.rewrites[-1].options)
            registry.choose(recorded)
        except BadInput:
            pass  # It names an option of another version, or the rule of a plugin that is not installed.
        else:
            return recorded
    gains_halves = len(rewritten.flow.select(HALF_OF_K128)) > len(original.flow.select(HALF_OF_K128))
    is_fused = len(original.flow.select(K128)) and not gains_halves
    loses_scale16 = len(original.flow.select(SCALE16)) and not len(rewritten.flow.select(SCALE16))
    # Rewriters that leave no note add every wait.
    return Options(
        policy="cautious",
        k128="fused" if is_fused else "split",
        enable=("scale16",) if loses_scale16 else (),
    )
