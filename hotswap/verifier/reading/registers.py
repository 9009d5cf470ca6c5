"""Searches the original program for reasons why a register may not be overwritten.

A set of registers is one integer: scalar selectors and SCC in the low 128 bits, physical VGPRs above them.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotswap.isa import EXEC_LO, SCC_BIT, UNITS, Effects, Instruction, Unit, opcode_mask, scalar_effects
from hotswap.isa.hardware import (
    ARGUMENT_SGPRS,
    ARGUMENT_VGPRS,
    CALLEE_SAVED_SGPRS,
    CALLEE_SAVED_VGPRS,
    EVERY_SGPR,
    EVERY_VGPR,
    RETURN_ADDRESS,
    VCC,
    VGPR_COUNT,
)
from hotswap.verifier.reading.calls import Calls
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import decoded
from hotswap.verifier.reading.lanes import Lanes, Live
from hotswap.verifier.reading.modes import Settings

NO_VECTOR_WAIT = 15  # as the count of va_vdst
VECTORS = 128
SCALARS = (1 << VECTORS) - 1
ALL_VECTORS = EVERY_VGPR << VECTORS
ORDINARY = EVERY_SGPR | VCC.mask | 1 << SCC_BIT | ALL_VECTORS  # the others steer the wave without being named
# By the calling convention: what a callee may read, and what a caller may read afterwards.
ARGUMENTS = ARGUMENT_SGPRS | ARGUMENT_VGPRS << VECTORS
PRESERVED = CALLEE_SAVED_SGPRS | CALLEE_SAVED_VGPRS << VECTORS


def reads_of(effects: Effects) -> int:
    return effects.scalar_reads | effects.vector_reads << VECTORS


def writes_of(effects: Effects) -> int:
    return effects.scalar_writes | effects.vector_writes << VECTORS


def _passing_scc(effects: Effects) -> Effects:
    """An election sets SCC or leaves it, whatever it held. Only what follows can read the old value."""
    others = ~(1 << SCC_BIT)
    return effects._replace(
        scalar_reads=effects.scalar_reads & others, scalar_writes=effects.scalar_writes & others
    )


def register_name(registers: int) -> str:
    """Of the lowest in the set."""
    bit = (registers & -registers).bit_length() - 1
    special = {106: "vcc_lo", 107: "vcc_hi", SCC_BIT: "scc", 125: "m0", 126: "exec_lo", 127: "exec_hi"}
    return (
        f"v{bit - VECTORS}"
        if bit >= VECTORS
        else special.get(bit, f"s{bit}" if bit < 108 else f"ttmp{bit - 108}")
    )


class Activity(NamedTuple):
    """A way in which an instruction goes on using registers after it has issued."""

    description: str
    opcodes: NDArray[np.bool_]
    is_writing: bool
    counters: tuple[str, ...]  # a wait for any of these to reach 0 ends it


_IS_FLAT, _IS_SMEM = opcode_mask("flat_.*"), UNITS == Unit.SMEM
ACTIVITIES = (
    Activity(
        "is the target of a load in flight", _IS_SMEM | opcode_mask("s_sendmsg_rtn.*"), True, ("kmcnt",)
    ),
    Activity("is the target of a load in flight", UNITS == Unit.VMEM, True, ("loadcnt",)),
    Activity("is the target of a load in flight", (UNITS == Unit.DS) | _IS_FLAT, True, ("dscnt",)),
    Activity("is a source of a load that may replay", _IS_SMEM, False, ("kmcnt", "xcnt")),
    Activity(
        "is a source of an access that may replay",
        (UNITS == Unit.VMEM) & ~opcode_mask("tensor_.*"),
        False,
        ("xcnt",),
    ),
)


def waited_for(instruction: Instruction) -> dict[str, int]:
    """The level to which a wait brings each counter."""
    name = instruction.name
    if name == "s_wait_idle":
        return defaultdict(int, dict.fromkeys(("kmcnt", "loadcnt", "storecnt", "dscnt", "xcnt"), 0))
    if not name.startswith("s_wait_") or not name.endswith("cnt"):
        return {}
    level, (first, *second) = instruction.immediate("simm16"), name.split("_")[2:]
    return {first: level >> 8 & 0x3F, second[0]: level & 0x3F} if second else {first: level}


def vector_wait(words: tuple[int, ...]) -> int:
    """How many vector instructions an s_wait_alu or an s_wait_idle lets stay unfinished."""
    instruction = decoded(words)[0]
    return instruction.immediate("simm16") >> 12 & 0xF if instruction.name == "s_wait_alu" else 0


def ends(instruction: Instruction, activity: Activity) -> bool:
    levels = waited_for(instruction)
    return any(levels.get(counter) == 0 for counter in activity.counters)


class Registers:
    def __init__(self, control: Control, settings: Settings) -> None:
        self._control, self._settings, self._image = control, settings, control.image
        self._dead: dict[int, int] = {}
        self._quiet: list[dict[int, int]] = [{} for _ in ACTIVITIES]
        # What code that cannot be seen may read.
        self._unseen = {call: ARGUMENTS for call, callee in control.callees.items() if callee is None}
        self._public_returns = set(control.public_returns)
        self._links = {
            RETURN_ADDRESS,
            *(self._image.instruction(call).operands[0] for call in control.callees),
        }
        self._has_inactive_lanes: dict[range, bool] = {}
        self._unseen |= dict.fromkeys(control.public_returns, PRESERVED)
        self._unseen |= {jump: self._reachable_by_jump(jump) for jump in control.computed_jumps}
        relative = np.flatnonzero(opcode_mask("[sv]_(mov|swap)rel.*")[self._image.code.opcodes]).tolist()
        self._unseen |= {index: self._reachable_by_index(index) for index in relative}

    @cached_property
    def calls(self) -> Calls:
        return Calls(self._control, self._settings)

    def reader(self, start: int, registers: int, *, in_every_lane: bool = False) -> int | None:
        """An instruction that may read the value that one of the registers has just before `start`."""
        found = self._scalar_reader(start, registers & SCALARS)
        if found is not None or not (vectors := registers >> VECTORS):
            return found
        inactive = vectors if in_every_lane and self._may_have_inactive_lanes(start) else 0
        if inactive and self._public_returns and self.calls.is_open(self.calls.row(start)):
            # A callee must keep the inactive lanes of every VGPR.
            span = self._image.function_span(start)
            return min(self._public_returns, key=lambda index: (index not in span, index))
        live = self._lanes.before(start)
        if live.active & vectors or live.inactive & inactive:
            return self._vector_reader(start, live.active & vectors | live.inactive & inactive)
        return None

    def _scalar_reader(self, start: int, registers: int) -> int | None:
        """What a search finds dead is remembered, so no block is searched in vain twice for one register."""
        stack, seen = [(start, registers)], defaultdict[int, int](int)
        while stack:
            node, wanted = stack.pop()
            wanted &= ~seen[node] & ~self._dead.get(node, 0)
            if not wanted:
                continue
            seen[node] |= wanted
            end = self._control.block_end(node) if node < len(self._image) else node
            for index, effects in self._touching(node, end, wanted):
                if self._image.name(index) == "s_barrier_signal_isfirst":
                    effects = _passing_scc(effects)
                if (effects.scalar_reads | self._unseen.get(index, 0)) & wanted:
                    return index
                if index not in self._unseen or self._image.is_special[index]:
                    wanted &= ~effects.scalar_writes
                if not wanted:
                    break
            else:
                stack += [(successor, wanted) for successor in self._control.successors(node)]
        for node, wanted in seen.items():
            self._dead[node] = self._dead.get(node, 0) | wanted
        return None

    def _vector_reader(self, start: int, vectors: int) -> int:
        """For a message: the nearest instruction that reads any of some VGPRs that are known to be live."""
        control, nodes, seen = self._control, [start], {start}
        for node in nodes:
            for index in range(node, control.block_end(node) if node < len(self._image) else node):
                if self._lanes.step(index, Live()).active & vectors:
                    return index
            fresh = [successor for successor in control.successors(node) if successor not in seen]
            seen.update(fresh)
            nodes += fresh
        return start

    @cached_property
    def _lanes(self) -> Lanes:
        return Lanes(self._control, self._settings, self._unseen_vectors)

    def _unseen_vectors(self, index: int) -> int:
        results = self.calls.results(self.calls.row(index)) if index in self._public_returns else 0
        return self._unseen.get(index, 0) >> VECTORS | results

    def user(self, lasts: list[int], registers: int, kind: int) -> int | None:
        """An instruction that may, just after one of `lasts`, still be using a register for an activity."""
        activity, quiet, control = ACTIVITIES[kind], self._quiet[kind], self._control
        stack, seen = list(lasts), set()
        while stack:
            last = stack.pop()
            if last in seen or not registers & ~quiet.get(last, 0):
                continue
            seen.add(last)
            first = control.block_start(last) if last < len(self._image) else last
            wait = self._ending_waits[kind].rfind(1, first, last + 1)
            for index, effects in self._touching(
                max(first, wait), min(last + 1, len(self._image)), registers
            ):
                used = writes_of(effects) if activity.is_writing else reads_of(effects)
                if used & registers and activity.opcodes[self._image.opcodes[index]]:
                    return index
            if wait < 0:
                stack += control.predecessors(first)
        for last in seen:
            quiet[last] = quiet.get(last, 0) | registers
        return None

    def _touching(self, first: int, end: int, registers: int) -> Iterator[tuple[int, Effects]]:
        """At least those instructions of one block that name any of the registers."""
        if first >= end:
            return
        found: range | list[int] = range(first, end)
        if not registers & ALL_VECTORS:
            if not self._by_block[self._control.block_start(first)] & registers:
                return
            halves = np.array([registers & (1 << 64) - 1, registers >> 64], np.uint64)
            found = (first + np.flatnonzero((self._named[first:end] & halves).any(axis=1))).tolist()
        for index in found:
            yield index, self._settings.effects(index)

    def _reachable_by_index(self, index: int) -> int:
        """A relative move may name any register that its kernel had, and a function's kernel may be any."""
        image, kernels = self._image, self._image.object.kernels
        if image.name(index).startswith("s_"):
            return EVERY_SGPR
        own = self._allocations(index)
        return (
            1 << int((own if len(own) else kernels.allocated_vgprs).min(initial=VGPR_COUNT))
        ) - 1 << VECTORS

    def _reachable_by_jump(self, index: int) -> int:
        """Wherever a kernel jumps, it has only the VGPRs that it was allocated."""
        own, jump = self._allocations(index), self._image.instruction(index)
        if not len(own) and jump.name == "s_set_pc_i64" and jump.operands[0] not in self._links:
            return ARGUMENTS | PRESERVED  # if it leaves its function, it is a tail call
        if not len(own) and not self.calls.is_open(self.calls.row(index)):
            own = self._image.object.kernels.allocated_vgprs
        return ORDINARY & (1 << VECTORS + int(own.max() if len(own) else VGPR_COUNT)) - 1

    def _allocations(self, index: int) -> NDArray[np.int64]:
        """Of the kernels whose own code holds the instruction."""
        image, kernels = self._image, self._image.object.kernels
        entry = image.addresses[image.function_span(index).start]
        own: NDArray[np.int64] = kernels.allocated_vgprs[kernels.entries == entry]
        return own

    def _may_have_inactive_lanes(self, index: int) -> bool:
        span = self._image.function_span(index)
        if span not in self._has_inactive_lanes:
            writes = scalar_effects(self._image.code, np.arange(span.start, span.stop))[1]
            writes_exec = bool((writes[:, 1] >> EXEC_LO.index - 64 & 1).any())
            self._has_inactive_lanes[span] = writes_exec or span.start not in self._control.kernels
        return self._has_inactive_lanes[span]

    @cached_property
    def _named(self) -> NDArray[np.uint64]:
        named: NDArray[np.uint64] = np.bitwise_or(
            *scalar_effects(self._image.code, np.arange(len(self._image)))
        )
        named[list(self._unseen)] = (1 << 64) - 1
        return named

    @cached_property
    def _by_block(self) -> dict[int, int]:
        firsts = np.flatnonzero(np.frombuffer(self._control.leaders, np.bool_)[:-1])
        sets = [low | high << 64 for low, high in np.bitwise_or.reduceat(self._named, firsts).tolist()]
        return dict(zip(firsts.tolist(), sets, strict=True))

    @cached_property
    def _ending_waits(self) -> list[bytes]:
        code = self._image.code
        waits = np.flatnonzero(opcode_mask("s_wait_.*")[code.opcodes])
        _, examples, kinds = np.unique(code.words[code.starts[waits]], return_index=True, return_inverse=True)
        instructions = [self._image.instruction(index) for index in waits[examples].tolist()]
        flags = np.zeros((len(ACTIVITIES), len(code)), np.bool_)
        for row, activity in zip(flags, ACTIVITIES, strict=True):
            row[waits] = np.array([ends(instruction, activity) for instruction in instructions], np.bool_)[
                kinds
            ]
        return [row.tobytes() for row in flags]
