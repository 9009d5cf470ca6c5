"""WMMAs on floats of 8 bits or fewer, which take longer on A0 than the code around them may expect.

In expert scheduling mode, no memory instruction may touch the result of one, or overwrite its inputs, while
it is pending. The clock counts only time that has surely passed.
"""

from typing import NamedTuple

from hotswap.emulator.steps import VECTORS, Step, first_register
from hotswap.emulator.wave import Fault
from hotswap.isa.timing import IS_LOW_PRECISION, SLOW_FACTOR


class _Pending(NamedTuple):
    step: Step
    finished: int  # the cycle
    counted: int  # how much WMMAs had added to va_vdst, with this one


class SlowMatrix:
    """Follows one wave. It needs to see only WMMAs while nothing is `pending`."""

    def __init__(self) -> None:
        self.pending: list[_Pending] = []
        self._cycle = self._matrix_free = self._counted = 0

    def check(self, step: Step) -> None:
        self._cycle += step.takes_sure_time
        if step.is_matrix:
            self._start(step)
        elif step.is_memory:
            self._drop_finished()
            self._check_access(step)
        elif (limit := step.waits.get("va_vdst")) is not None:
            # WMMAs finish in order, but other VALU instructions overtake them and so prove nothing.
            self.pending = [wmma for wmma in self.pending if self._counted - wmma.counted < limit]

    def _start(self, step: Step) -> None:
        cycles = step.matrix_cycles["a0"]
        self._cycle = max(self._cycle, self._matrix_free)
        self._matrix_free = self._cycle + cycles
        self._counted += step.va_vdst_count
        self._drop_finished()
        if IS_LOW_PRECISION[step.instruction.opcode.id]:
            self.pending.append(_Pending(step, self._cycle + SLOW_FACTOR * cycles, self._counted))

    def _drop_finished(self) -> None:
        self.pending = [wmma for wmma in self.pending if wmma.finished > self._cycle]

    def _check_access(self, step: Step) -> None:
        if step.is_prefetch:
            return
        for wmma in reversed(self.pending):
            if early := (step.touches & wmma.step.writes | step.writes & wmma.step.reads) & VECTORS:
                raise Fault(
                    f"on A0 {wmma.step.instruction.text(physical=True)} may still be using "
                    f"{first_register(early)}: expert scheduling mode needs s_wait_alu on va_vdst"
                )
