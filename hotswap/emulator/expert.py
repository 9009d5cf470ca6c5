"""Expert scheduling mode, where software keeps memory instructions and the VALU out of each other's way."""

from collections import deque
from functools import reduce
from operator import or_

from hotswap.emulator.counters import Operation
from hotswap.emulator.steps import Step
from hotswap.emulator.wave import Fault
from hotswap.isa import Unit

EXPERT_MODE = 2  # in the low two bits of SCHED_MODE

_LARGEST_WAIT = 14
_IMPLY_VM_VSRC = ("loadcnt", "storecnt", "dscnt")


class _Results:
    """The VGPRs that instructions of one kind may have yet to write."""

    def __init__(self) -> None:
        self.pending = 0
        self.latest: deque[int] = deque(maxlen=_LARGEST_WAIT)

    def wait(self, limit: int) -> None:
        self.pending &= reduce(or_, list(self.latest)[-limit:], 0) if limit else 0


class ExpertMode:
    def __init__(self) -> None:
        # Other VALU instructions overtake a matrix instruction, so they prove nothing about it.
        self._results, self._matrix_results = _Results(), _Results()
        self._readers: list[tuple[Step, Operation]] = []
        self._being_read = 0

    def check(self, step: Step, operation: Operation | None) -> None:
        reads, writes = step.effects.vector_reads, step.effects.vector_writes if step.writes else 0
        if early := writes & self._being_read:
            raise Fault(
                f"a memory instruction may have yet to read {_first(early)}: expert scheduling mode needs "
                "s_wait_alu on vm_vsrc"
            )
        if step.is_valu:
            self._results.latest.append(writes)
            if step.unit is Unit.MATRIX:
                self._matrix_results.latest.append(writes)
                self._matrix_results.pending |= writes
            else:
                self._results.pending |= writes
        elif step.is_memory and reads | writes:
            if early := (reads | writes) & (self._results.pending | self._matrix_results.pending):
                raise Fault(
                    f"a VALU instruction may have yet to write {_first(early)}: expert scheduling mode needs "
                    "s_wait_alu on va_vdst"
                )
            self._readers.append((step, operation or Operation()))
            self._being_read |= reads & ~writes if "d16" in step.name else reads

    def wait(self, counter: str, limit: int) -> None:
        """Call this after the counters have seen the wait."""
        if counter == "va_vdst":
            self._results.wait(limit)
            self._matrix_results.wait(limit)
            return
        is_one_unit = len({step.unit for step, _ in self._readers}) == 1
        if counter == "vm_vsrc" or (counter in _IMPLY_VM_VSRC and is_one_unit and self._is_counted(counter)):
            del self._readers[: max(len(self._readers) - limit, 0)]
        # An instruction that has finished has read its sources, and so have those before it in its unit.
        finished: set[Unit] = set()
        remaining = []
        for step, operation in reversed(self._readers):
            if operation.is_done:
                finished.add(step.unit)
            if step.unit not in finished:
                remaining.append((step, operation))
        self._readers = remaining[::-1]
        self._being_read = reduce(or_, (step.effects.vector_reads for step, _ in remaining), 0)

    def _is_counted(self, counter: str) -> bool:
        return any(counter in step.counters for step, _ in self._readers)


def _first(vgprs: int) -> str:
    return f"v{(vgprs & -vgprs).bit_length() - 1}"
