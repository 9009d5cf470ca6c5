"""Turns allocated steps into instructions: moves, loops, barriers and masks are spelt out here."""

import struct
from collections.abc import Iterator
from itertools import groupby

from hotswap.compiler.machine.flattening import loops
from hotswap.compiler.machine.nodes import MOVES, Operand, Step, Virtual
from hotswap.compiler.machine.packets import Packet
from hotswap.compiler.regalloc.allocation import Allocation
from hotswap.isa import EXEC_LO, VCC_LO, Constant, Instruction, Register, Sgpr, Vgpr, op
from hotswap.isa.hardware import HW_REG_WAVE_MODE, hwreg
from hotswap.isa.operands import INLINE_VALUES

Physical = int | float | Sgpr | Vgpr | Constant

REPLAY_MODE = hwreg(HW_REG_WAVE_MODE, 25, 1)
WORKGROUP_BARRIER = -1
_INLINE_FLOATS = {
    struct.pack("<f", value): Constant(key)
    for key, value in INLINE_VALUES.items()
    if isinstance(value, float)
}


def expand(allocation: Allocation) -> list[Packet]:
    expander = _Expander(allocation)
    packets = [Packet(op.s_setreg_imm32_b32(REPLAY_MODE, 1), reason="lets memory instructions be replayed")]
    for mask, steps in groupby(allocation.steps, lambda step: step.mask):
        if mask:
            packets += expander.masked(list(steps), mask)
        else:
            packets += (packet for step in steps for packet in expander.step(step))
    return [*packets, Packet(op.s_endpgm())]


class _Expander:
    def __init__(self, allocation: Allocation) -> None:
        self._locations, steps = allocation.locations, allocation.steps
        self._labels = {step: f".Lbarrier{at}" for at, step in enumerate(steps) if step.name == "barrier"}
        for number, ends in enumerate(loops(steps)):
            self._labels.update((steps[end], f".Lloop{number}") for end in ends)

    def step(self, step: Step) -> Iterator[Packet]:
        operands = [self._physical(each) for each in step.operands]
        results = [self._locations[each] for each in step.results]
        if step.opcode:
            explicit = operands[:-1] if step.is_tied else operands
            yield Packet(op[step.name](*results, *explicit, **step.modifiers), step)
        elif step.name in ("loop", "repeat"):
            yield from _loop_control(step, operands[0], operands[1], self._labels[step])
        elif step.name == "barrier":
            yield from _barrier(step, operands, self._labels[step])
        else:
            moves = list(_parallel(_moves(step, results, operands))) if step.name in MOVES else []
            yield from [Packet(move, step) for move in moves] or [Packet(None, step)]

    def masked(self, steps: list[Step], mask: Virtual) -> Iterator[Packet]:
        """Results are zeroed before EXEC narrows, so a run ends where that would spoil an earlier access."""
        runs: list[list[Step]] = [[]]
        for step in steps:
            used = [self._locations[each] for other in runs[-1] for each in other.inputs + other.results]
            if any(self._locations[result].overlaps(each) for result in step.results for each in used):
                runs.append([])
            runs[-1].append(step)
        for run in runs:
            for step in run:
                for result in step.results:
                    yield from (Packet(_move(each, 0), step) for each in _singles(self._locations[result]))
            yield Packet(op.s_and_saveexec_b32(VCC_LO, self._locations[mask]), reason="applies a mask")
            yield from (packet for step in run for packet in self.step(step))
            yield Packet(op.s_mov_b32(EXEC_LO, VCC_LO), reason="lifts a mask")

    def _physical(self, operand: Operand) -> Physical:
        if isinstance(operand, int | float):
            # An assembler makes an inline constant of any number with the same bits.
            bits = struct.pack("<f", operand) if isinstance(operand, float) else struct.pack("<q", operand)
            return _INLINE_FLOATS.get(bits[:4], operand)
        return self._locations[operand] if isinstance(operand, Virtual) else operand


def _loop_control(step: Step, counter: Physical, stop: Physical, label: str) -> Iterator[Packet]:
    stride, end = step.modifiers["step"], f"{label}_end"
    goes_on = Packet((op.s_cmp_lt_i32 if stride > 0 else op.s_cmp_gt_i32)(counter, stop), step)
    if step.name == "loop":
        yield from (goes_on, Packet(op.s_cbranch_scc0(0), step, target=end), Packet(label=label))
        return
    yield Packet(op.s_add_co_i32(counter, counter, stride), step)
    if abs(stride) > 1 and not (isinstance(stop, int) and abs(stop + stride) < 1 << 31):
        yield Packet(op.s_cbranch_scc1(0), step, "leaves if the counter overflows", target=end)
    yield from (goes_on, Packet(op.s_cbranch_scc1(0), step, target=label), Packet(label=end))


def _barrier(step: Step, condition: list[Physical], label: str) -> Iterator[Packet]:
    if condition:
        yield Packet(op.s_cmp_eq_u32(condition[0], 0), step)
        yield Packet(op.s_cbranch_scc1(0), step, target=label)
    yield Packet(op.s_barrier_signal(WORKGROUP_BARRIER), step)
    yield Packet(op.s_barrier_wait(WORKGROUP_BARRIER), step)
    if condition:
        yield Packet(label=label)


def _singles(register: Sgpr | Vgpr) -> list[Sgpr | Vgpr]:
    return [register.part(index) for index in range(register.count)]


def _moves(step: Step, results: list[Sgpr | Vgpr], operands: list[Physical]) -> dict[Sgpr | Vgpr, Physical]:
    """The source of each register. A number that is copied to a tuple fills it."""
    sources: list[Physical] = []
    for place, operand in enumerate(operands):
        if isinstance(operand, Register):
            sources += _singles(operand)
        else:
            sources += [operand] * (1 if step.name == "concat" else results[place].count)
    targets = [single for result in results for single in _singles(result)]
    return dict(zip(targets, sources[step.modifiers.get("offset", 0) :], strict=False))


def _parallel(moves: dict[Sgpr | Vgpr, Physical]) -> Iterator[Instruction]:
    """Make the moves as if all at once. A cycle is undone by swaps, which need no spare register."""
    while moves := {target: source for target, source in moves.items() if target != source}:
        needed = set(moves.values())
        free = [target for target in moves if target not in needed]
        yield from (_move(target, moves.pop(target)) for target in free)
        if not free:
            first, second = moves.popitem()
            xor = op.v_xor_b32 if isinstance(first, Vgpr) else op.s_xor_b32
            yield from (xor(each, first, second) for each in (first, second, first))
            moves = {target: second if source == first else source for target, source in moves.items()}


def _move(target: Sgpr | Vgpr, source: Physical) -> Instruction:
    if isinstance(target, Vgpr):
        return op.v_mov_b32(target, source)
    return (op.v_readfirstlane_b32 if isinstance(source, Vgpr) else op.s_mov_b32)(target, source)
