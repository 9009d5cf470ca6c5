"""Expert scheduling mode, where software keeps memory instructions and the VALU out of each other's way."""

from collections import deque
from functools import reduce
from itertools import islice
from operator import or_

from hotswap.emulator.checks.counters import Operation
from hotswap.emulator.steps import VECTORS, Step, first_register
from hotswap.emulator.wave import Fault
from hotswap.isa import Format, Unit

EXPERT_MODE = 2  # in the low two bits of SCHED_MODE

_LARGEST_WAIT = 14
_IMPLY_VM_VSRC = ("loadcnt", "storecnt", "dscnt")


class ExpertMode:
    def __init__(self) -> None:
        self._latest_results: deque[int] = deque(maxlen=_LARGEST_WAIT)
        self._readers: list[tuple[Step, Operation]] = []
        self._being_written = self._being_read = 0

    def check(self, step: Step, operation: Operation | None) -> None:
        if early := step.writes & self._being_read:
            raise Fault(
                f"a memory instruction may have yet to read {first_register(early)}: "
                "expert scheduling mode needs s_wait_alu on vm_vsrc"
            )
        if step.is_valu:
            if step.instruction.opcode.format is Format.VOP3PX2:
                self._latest_results.append(0)  # The scale prefix counts too.
            self._latest_results.append(step.writes & VECTORS)
            self._being_written |= step.writes & VECTORS
        elif operation and step.touches & VECTORS:
            if early := step.touches & self._being_written:
                raise Fault(
                    f"a VALU instruction may have yet to write {first_register(early)}: "
                    "expert scheduling mode needs s_wait_alu on va_vdst"
                )
            self._readers.append((step, operation))
            self._being_read |= step.reads & VECTORS

    def wait(self, counter: str, limit: int) -> None:
        """Call this after the counters have seen the wait."""
        if counter == "va_vdst":
            self._being_written &= reduce(or_, islice(reversed(self._latest_results), limit), 0)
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
        self._being_read = reduce(or_, (step.reads for step, _ in remaining), 0) & VECTORS

    def _is_counted(self, counter: str) -> bool:
        return any(counter in step.counters for step, _ in self._readers)
