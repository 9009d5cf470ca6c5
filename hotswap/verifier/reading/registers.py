"""Finds reasons in the original program why a register may not be overwritten.

A set of registers is one integer: scalar selectors and SCC in the low 128 bits, physical VGPRs above them.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from operator import or_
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
from hotswap.verifier.flow import Flow, witness
from hotswap.verifier.reading.calls import Calls
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import as_sequence, decoded
from hotswap.verifier.reading.lanes import Lanes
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


def _lowest(registers: int) -> int:
    return registers & -registers


class _InUse:
    """The registers that one activity may still be using, just after each instruction."""

    def __init__(
        self, control: Control, settings: Settings, activity: Activity, waits: NDArray[np.bool_]
    ) -> None:
        """`waits` marks the instructions that end the activity."""
        self._control, self._settings, self._activity, self._waits = control, settings, activity, waits
        self._members = activity.opcodes[control.image.code.opcodes]
        # Nothing changes between one stop and the next.
        self._stops = as_sequence(
            np.flatnonzero(self._members | waits | np.frombuffer(control.leaders, np.bool_)[:-1])
        )
        self._flow = Flow[int, int](lambda stop: (self._own(stop), self._earlier(stop)), or_)
        self._users: dict[int, dict[int, int]] = defaultdict(dict)  # by register, then by stop

    def user(self, last: int, registers: int) -> int | None:
        stop = self._stop(last)
        if not (register := _lowest(self._flow.at(stop) & registers)):
            return None
        return witness(
            stop,
            lambda node: bool(self._own(node) & register),
            lambda node: [each for each in self._earlier(node) if self._flow.at(each) & register],
            self._users[register],
        )

    def _stop(self, index: int) -> int:
        return index if index >= len(self._members) else self._stops[bisect_right(self._stops, index) - 1]

    def _own(self, stop: int) -> int:
        if stop >= len(self._members) or not self._members[stop]:
            return 0
        return (writes_of if self._activity.is_writing else reads_of)(self._settings.effects(stop))

    def _earlier(self, stop: int) -> Iterable[int]:
        is_hub = stop >= len(self._members)
        if not is_hub and self._waits[stop]:
            return ()
        is_label = is_hub or self._control.leaders[stop]
        return map(self._stop, self._control.predecessors(stop) if is_label else [stop - 1])


class Registers:
    def __init__(self, control: Control, settings: Settings) -> None:
        self._control, self._settings, self._image = control, settings, control.image
        self._scalar_readers = cache(self._readers_of_scalar)
        self._in_use = cache(self._in_use_by)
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
        scalars, vectors = registers & SCALARS, registers >> VECTORS
        while scalars:
            if (found := self._scalar_readers(_lowest(scalars)).at(start)) < len(self._image):
                return found
            scalars &= scalars - 1
        if not vectors:
            return None
        inactive = vectors if in_every_lane and self._may_have_inactive_lanes(start) else 0
        if inactive and self._public_returns and self.calls.is_open(self.calls.row(start)):
            # A callee must keep the inactive lanes of every VGPR.
            returns = self._returns_in_order
            return returns[bisect_left(returns, self._image.function_span(start).start) % len(returns)]
        live = self._lanes.before(start)
        vector = _lowest(live.active & vectors | live.inactive & inactive)
        return self._lanes.reader(start, vector) if vector else None

    def _readers_of_scalar(self, register: int) -> Flow[int, int]:
        """For each node, the lowest instruction that may read the register, or else the image's length."""
        column, bit = divmod(register.bit_length() - 1, 64)
        naming = np.flatnonzero(self._named[:, column] & np.uint64(1 << bit))
        stops = as_sequence(np.append(naming, len(self._image)))
        return Flow(partial(self._first_use, register, stops), min)

    def _first_use(self, register: int, stops: Sequence[int], node: int) -> tuple[int, Sequence[int]]:
        """The reader within the rest of a block, or else where the value goes on to."""
        nothing = len(self._image)
        if node >= nothing:
            return nothing, self._control.successors(node)
        index, end = stops[bisect_left(stops, node)], self._control.block_end(node)
        if index >= end:
            return nothing, self._control.successors(node)
        effects = self._settings.effects(index)
        if self._image.name(index) == "s_barrier_signal_isfirst":
            effects = _passing_scc(effects)
        if (effects.scalar_reads | self._unseen.get(index, 0)) & register:
            return index, ()
        if effects.scalar_writes & register and (index not in self._unseen or self._image.is_special[index]):
            return nothing, ()
        return nothing, [index + 1] if index + 1 < end else self._control.successors(node)

    @cached_property
    def _returns_in_order(self) -> list[int]:
        return sorted(self._public_returns)

    @cached_property
    def _lanes(self) -> Lanes:
        return Lanes(self._control, self._settings, self._unseen_vectors)

    def _unseen_vectors(self, index: int) -> int:
        results = self.calls.results(self.calls.row(index)) if index in self._public_returns else 0
        return self._unseen.get(index, 0) >> VECTORS | results

    def user(self, lasts: list[int], registers: int, kind: int) -> int | None:
        """An instruction that may, just after one of `lasts`, still be using a register for an activity."""
        in_use = self._in_use(kind)
        return next((found for last in lasts if (found := in_use.user(last, registers)) is not None), None)

    def _in_use_by(self, kind: int) -> _InUse:
        return _InUse(self._control, self._settings, ACTIVITIES[kind], self._ending_waits[kind])

    def _reachable_by_index(self, index: int) -> int:
        """A relative move may name any register that its kernel had, and a function's kernel may be any."""
        image = self._image
        if image.name(index).startswith("s_"):
            return EVERY_SGPR
        count = min(image.allocations(index) or [self._allocation_range[0]])
        return (1 << count) - 1 << VECTORS

    def _reachable_by_jump(self, index: int) -> int:
        """Wherever a kernel jumps, it has only the VGPRs that it was allocated."""
        own, jump = self._image.allocations(index), self._image.instruction(index)
        if not own and jump.name == "s_set_pc_i64" and jump.operands[0] not in self._links:
            return ARGUMENTS | PRESERVED  # if it leaves its function, it is a tail call
        if not own and not self.calls.is_open(self.calls.row(index)):
            own = self._allocation_range
        return ORDINARY & (1 << VECTORS + max(own, default=VGPR_COUNT)) - 1

    @cached_property
    def _allocation_range(self) -> list[int]:
        """The fewest and the most VGPRs that a kernel has."""
        counts = self._image.object.kernels.allocated_vgprs.tolist() or [VGPR_COUNT]
        return [min(counts), max(counts)]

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
    def _ending_waits(self) -> NDArray[np.bool_]:
        code = self._image.code
        waits = np.flatnonzero(opcode_mask("s_wait_.*")[code.opcodes])
        _, examples, kinds = np.unique(code.words[code.starts[waits]], return_index=True, return_inverse=True)
        instructions = [self._image.instruction(index) for index in waits[examples].tolist()]
        flags = np.zeros((len(ACTIVITIES), len(code)), np.bool_)
        for row, activity in zip(flags, ACTIVITIES, strict=True):
            row[waits] = np.array([ends(instruction, activity) for instruction in instructions], np.bool_)[
                kinds
            ]
        return flags
