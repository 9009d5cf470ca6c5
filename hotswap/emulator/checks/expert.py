"""Expert scheduling mode, where software keeps memory instructions and the VALU out of each other's way.

A result is written, or a source read, once a wait proves it or enough cycles have passed. Compilers always
wait. AMD's hand-written kernels often count on time, so the short latencies here are the longest that those
kernels allow. They also count on a change of banks to outlast an ordinary VALU instruction.
"""

from collections import deque
from dataclasses import dataclass

from hotswap.emulator.checks.counters import Operation
from hotswap.emulator.steps import VECTORS, Step, first_register
from hotswap.emulator.wave import Fault
from hotswap.isa import Unit
from hotswap.isa.hazards import TRANSCENDENTAL
from hotswap.isa.timing import SLOW_FACTOR, TRANSCENDENTAL_LATENCY

EXPERT_MODE = 2  # in the low two bits of SCHED_MODE

_RESULT_CYCLES = 3  # until a memory instruction can use the result of an ordinary VALU instruction
_SOURCE_CYCLES = 12  # until a memory instruction has read its sources
_MOST_RESULTS = 64  # as many as can issue within the longest latency
_IMPLY_VM_VSRC = ("loadcnt", "storecnt", "dscnt")
_IS_TRANSCENDENTAL = TRANSCENDENTAL.producers.tobytes()


@dataclass(slots=True)
class _Result:
    registers: int
    ready: int  # the cycle
    counted: int  # how much had been added to va_vdst, with this instruction


@dataclass(slots=True)
class _Reader:
    step: Step
    operation: Operation
    ready: int


class ExpertMode:
    """Follows one wave."""

    def __init__(self, stepping: str) -> None:
        self._stepping = stepping
        self._cycle = self._matrix_free = self._counted = 0
        self._results: deque[_Result] = deque(maxlen=_MOST_RESULTS)
        self._readers: list[_Reader] = []
        self._being_read = 0  # may hold more than the readers still need

    def check(self, step: Step, operation: Operation | None) -> None:
        self._cycle += step.takes_a_cycle
        if not step.has_vectors and not step.is_valu:
            if step.name == "s_set_vgpr_msb":
                self._cycle += _RESULT_CYCLES - 1
            return
        if step.is_matrix:
            self._cycle = max(self._cycle, self._matrix_free)
            self._matrix_free = self._cycle + step.matrix_cycles[self._stepping]
        if step.writes & self._being_read:
            self._check_sources(step)
        if step.is_valu:
            self._counted += step.va_vdst_count
            self._results.append(_Result(step.writes, self._cycle + self._latency(step), self._counted))
        elif operation and not step.is_prefetch:
            if self._results:
                self._check_results(step)
            self._readers.append(_Reader(step, operation, self._cycle + _SOURCE_CYCLES))
            self._being_read |= step.late_reads
            self._cycle += 1  # It takes two to issue.

    def wait(self, counter: str, limit: int) -> None:
        """Call this after the counters have seen the wait."""
        if counter == "va_vdst":
            while self._results and self._counted - self._results[0].counted >= limit:
                self._results.popleft()
            return
        if not self._readers:
            return
        # Readers become ready in the order of their issue.
        if self._readers[-1].ready <= self._cycle or (counter == "vm_vsrc" and limit == 0):
            self._readers, self._being_read = [], 0
            return
        readers = [reader for reader in self._readers if reader.ready > self._cycle]
        is_one_unit = len({reader.step.unit for reader in readers}) == 1
        is_counted = counter in _IMPLY_VM_VSRC and any(counter in reader.step.counters for reader in readers)
        if counter == "vm_vsrc" or (is_counted and is_one_unit):
            del readers[: max(len(readers) - limit, 0)]
        # An instruction that has finished has read its sources, and so have those before it in its unit.
        finished: set[Unit] = set()
        remaining = []
        for reader in reversed(readers):
            if reader.operation.is_done:
                finished.add(reader.step.unit)
            if reader.step.unit not in finished:
                remaining.append(reader)
        self._keep_readers(remaining[::-1])

    def _latency(self, step: Step) -> int:
        if step.is_matrix:
            return SLOW_FACTOR * step.matrix_cycles[self._stepping]
        return TRANSCENDENTAL_LATENCY if _IS_TRANSCENDENTAL[step.instruction.opcode.id] else _RESULT_CYCLES

    def _check_results(self, step: Step) -> None:
        while self._results and self._results[0].ready <= self._cycle:
            self._results.popleft()
        if not self._results:
            return
        unwritten = [result for result in self._results if result.ready > self._cycle]
        if len(unwritten) < len(self._results):
            self._results = deque(unwritten, maxlen=_MOST_RESULTS)
        for result in unwritten:
            if early := step.touches & result.registers & VECTORS:
                raise Fault(
                    f"a VALU instruction may have yet to write {first_register(early)}: "
                    "expert scheduling mode needs s_wait_alu on va_vdst"
                )

    def _check_sources(self, step: Step) -> None:
        self._keep_readers([reader for reader in self._readers if reader.ready > self._cycle])
        if early := step.writes & self._being_read:
            raise Fault(
                f"a memory instruction may have yet to read {first_register(early)}: "
                "expert scheduling mode needs s_wait_alu on vm_vsrc"
            )

    def _keep_readers(self, readers: list[_Reader]) -> None:
        self._readers = readers
        self._being_read = 0
        for reader in readers:
            self._being_read |= reader.step.late_reads
