"""The wave state that changes what instructions mean: the VGPR bank mode and the scheduling mode.

A bank mode is held as its *possibilities*: bits 7:0 say which bits of the mode may be 1, and bits 15:8 which
may be 0. Where paths meet, possibilities are simply joined with OR.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from hotswap.isa import Code, opcode_mask
from hotswap.isa.hardware import HW_REG_WAVE_MODE, HW_REG_WAVE_SCHED_MODE, VGPR_BANK
from hotswap.rewriter.analysis.control.flow import Flow
from hotswap.rewriter.analysis.graph import Graph
from hotswap.rewriter.arrays import Flags, Indices, distinct, find, flagged, indices
from hotswap.rewriter.propagation import solve

MODE_ZERO = 0xFF00
ANY_MODE = 0xFFFF
BANK_BITS = range(12, 20)  # of MODE

SETS_BANKS = opcode_mask("s_set_vgpr_msb")
SETS_REGISTER = opcode_mask("s_setreg.*")
SETS_FROM_LITERAL = opcode_mask("s_setreg_imm32_b32")
MAY_SET_STATE = SETS_BANKS | SETS_REGISTER
MAY_SET_STATE[0] = True  # an unknown opcode may do anything


def candidates(possibilities: int) -> list[int]:
    """The modes that the possibilities allow."""
    ones, zeros = possibilities & 0xFF, possibilities >> 8
    if not ones & zeros:
        return [ones]
    return [mode for mode in range(256) if not mode & ~ones and not ~mode & 0xFF & ~zeros]


def bank_writes(
    code: Code, suspects: Indices, has_one_bank: Callable[[Indices], Flags]
) -> tuple[Indices, Indices]:
    """Those of the suspects that set the bank mode, and the possibilities that each leaves."""
    opcodes = code.opcodes.take(suspects)
    sets_banks, sets_register = SETS_BANKS.take(opcodes), SETS_REGISTER.take(opcodes)
    modes = code.simm16(suspects) & 0xFF
    sets_mode = np.zeros(len(suspects), np.bool_)
    if len(rows := sets_register.nonzero()[0]):
        sets_mode[rows] = _sets_mode(code, suspects[rows], has_one_bank)
        # A literal written to MODE replaces the banks whichever field it names, and holds dst lowest.
        field = code.word(suspects[rows], 1) >> BANK_BITS.start & 0xFF
        modes[rows] = (field >> 2 | field << 6) & 0xFF
    values = np.where(sets_banks | SETS_FROM_LITERAL.take(opcodes), modes | (modes ^ 0xFF) << 8, ANY_MODE)
    # The hardware may lose an s_set_vgpr_msb that comes directly after a write of MODE.
    may_be_lost = np.flatnonzero(sets_mode[:-1] & sets_banks[1:] & (np.diff(suspects) == 1)) + 1
    values[may_be_lost] |= values[may_be_lost - 1]
    writes = sets_mode | ~sets_register
    return suspects[writes], values[writes]


def _sets_mode(code: Code, setters: Indices, has_one_bank: Callable[[Indices], Flags]) -> Flags:
    """Whether each s_setreg may change the banks."""
    register, offset, size = code.hwreg(setters)
    sets_mode: Flags = register == HW_REG_WAVE_MODE
    # A register written to another field of MODE may upset the banks too, but not in code that uses only one.
    names_banks = (offset < BANK_BITS.stop) & (offset + size > BANK_BITS.start)
    doubtful = np.flatnonzero(sets_mode & ~SETS_FROM_LITERAL[code.opcodes[setters]] & ~names_banks)
    if len(doubtful):
        sets_mode[doubtful] = ~has_one_bank(setters[doubtful])
    return sets_mode


def latest(
    writes: tuple[Indices, Indices], firsts: Indices, instructions: Indices, otherwise: Indices
) -> Indices:
    """What the last write between each first and its instruction left, or else `otherwise`."""
    writers, values = np.concatenate([[-1], writes[0]]), np.concatenate([[0], writes[1]])
    last = writers.searchsorted(instructions) - 1
    return np.where(writers[last] >= firsts, values[last], otherwise)


class Modes:
    def __init__(self, flow: Flow, graph: Callable[[], Graph]) -> None:
        """Most objects never leave mode 0, so the graph is built only on demand."""
        self._flow, self._graph = flow, graph
        self._suspects = flow.select(MAY_SET_STATE)
        self._writes = bank_writes(flow.code, self._suspects, self.has_one_bank)

    def has_one_bank(self, instructions: Indices) -> Flags:
        """Whether each is in a family whose kernels have no other bank, and whose exports select none."""
        graph, functions, code = self._graph(), self._flow.functions, self._flow.code

        def any_of(families: Indices) -> Flags:
            return flagged(families, len(functions))[graph.family_of(instructions)]

        of_kernels = graph.family_of_function[functions.of_kernels]
        is_open = any_of(graph.family_of_function[functions.is_exported]) | ~any_of(of_kernels)
        switches = self._suspects[SETS_BANKS[code.opcodes[self._suspects]]]
        selects_banks = any_of(graph.family_of(switches[code.simm16(switches) & 0xFF != 0]))
        is_large = any_of(of_kernels[self._flow.object.kernels.allocated_vgprs > VGPR_BANK])
        return ~is_large & ~(is_open & selects_banks)

    def before(self, instructions: Indices) -> Indices:
        """The possibilities for the bank mode under which each instruction runs."""
        if (self._writes[1] == MODE_ZERO).all():
            return np.full(len(instructions), MODE_ZERO)
        graph = self._graph()
        blocks = graph.block_of(instructions)
        return latest(self._writes, graph.firsts[blocks], instructions, self.entering_blocks[blocks])

    def may_be_expert(self, instructions: Indices) -> Flags:
        """Whether software may have to order VALU and memory instructions. A needless wait does no harm."""
        if not len(self._scheduling_writes):
            return np.zeros(len(instructions), np.bool_)
        graph = self._graph()
        is_expert = flagged(graph.family_of(self._scheduling_writes), len(self._flow.functions))
        return is_expert[graph.family_of(instructions)]

    @cached_property
    def _scheduling_writes(self) -> Indices:
        writers = self._flow.select(SETS_REGISTER)
        return indices(writers[self._flow.code.hwreg(writers).register == HW_REG_WAVE_SCHED_MODE])

    @cached_property
    def entering_blocks(self) -> Indices:
        flow, graph = self._flow, self._graph()
        writers, values = self._writes
        result = np.full(len(graph), MODE_ZERO)
        gains = np.zeros(len(graph), np.int64)
        gains[: len(graph.firsts)] = latest(
            self._writes, graph.firsts, graph.ends, gains[: len(graph.firsts)]
        )
        # Kernels, and functions by the calling convention, start in mode 0. A local function that is only
        # ever called directly starts in its callers' mode, and so does a label whose address is taken.
        functions = flow.functions
        outside = functions.is_kernel | functions.is_exported | (find(flow.taken, functions.firsts) >= 0)
        uncalled = flow.entries[find(distinct(flow.targets, flow.taken), flow.entries) < 0]
        starts = distinct(functions.firsts[outside], uncalled)
        seeds = np.where(flagged(graph.block_of(starts[flow.reachable[starts]]), len(graph)), MODE_ZERO, 0)
        for name in distinct(graph.family_of(writers[values != MODE_ZERO])).tolist():
            family = graph.family(name)
            keeps = np.where(gains[family.nodes] == 0, ANY_MODE, 0).tolist()
            found = solve(
                family.successors, gains[family.nodes].tolist(), keeps, seeds[family.nodes].tolist()
            )
            result[family.nodes] = indices([possibilities or MODE_ZERO for possibilities in found])
        return result
