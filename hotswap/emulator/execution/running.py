"""A wave of a running kernel, with every check that comes before an instruction."""

from collections.abc import Callable, Sequence
from functools import partial

from hotswap.emulator.checks.a0 import A0
from hotswap.emulator.checks.counters import Counters, Operation
from hotswap.emulator.checks.expert import EXPERT_MODE, ExpertMode
from hotswap.emulator.checks.neighbours import Spacing
from hotswap.emulator.checks.slow_matrix import SlowMatrix
from hotswap.emulator.execution.workgroup import LdsView, Workgroup
from hotswap.emulator.steps import Step, Steps
from hotswap.emulator.wave import Fault, Memory, Wave
from hotswap.isa.hardware import HW_REG_WAVE_SCHED_MODE


class RunningWave(Wave):
    def __init__(
        self,
        memory: Memory,
        workgroup: Workgroup,
        number: int,
        vgpr_count: int,
        a0: A0 | None,
    ) -> None:
        self._lds_view = LdsView(workgroup, number)
        super().__init__(memory, self._lds_view, stepping="a0" if a0 else "b0", vgpr_count=vgpr_count)
        self._barrier, self._number, self._a0 = workgroup.barrier, number, a0
        self._spacing, self._slow_matrix = Spacing(), SlowMatrix()
        self._workgroup, self.lds_barriers = workgroup, workgroup.lds
        self._cluster_waits = 0
        self._gives_way = False  # to another wave, after this instruction
        self._counters, self._expert = Counters(), ExpertMode(self.stepping)
        self._signalled: int | None = None  # the completion of the barrier that the wave has contributed to
        self._awaited_completion = 0
        self._operation: Operation | None = None  # that of the latest memory instruction
        self.step: Step | None = None  # the latest, which is at `step_pc`
        self.step_pc = 0
        self.instructions = self.jumps = 0

    @property
    def can_run(self) -> bool:
        return (
            not self.ended
            and self._barrier.completions >= self._awaited_completion
            and self._workgroup.cluster_barrier.completions >= self._cluster_waits
        )

    def run(self, steps: Steps, count: int) -> None:
        """Run `count` instructions, or until the wave ends or has to wait for others."""
        self._gives_way = False
        counters, spacing, a0, expert = self._counters, self._spacing, self._a0, self._expert
        vgpr_count, slow_matrix, hardware_registers = (
            len(self.vgprs),
            self._slow_matrix,
            self.hardware_registers,
        )
        for _ in range(count):
            pc = self.pc
            step = steps[pc, self.bank_mode]
            previous, self.step, self.step_pc = self.step, step, pc
            if previous and previous.writes_mode:
                self._check_after_mode_write(step)
            if step.vgprs_needed > vgpr_count:
                raise Fault(f"the kernel's descriptor allocates only {vgpr_count} VGPRs")
            is_expert = hardware_registers[HW_REG_WAVE_SCHED_MODE] & 3 == EXPERT_MODE
            if spacing.is_waiting or step.starts_hazard:
                spacing.check(step, is_expert)
            if a0:
                a0.check(step, self)
            if step.touches & counters.awaited:
                counters.check(step)
            operation = None
            if step.is_operation:
                self._operation = operation = Operation(step.writes)
                self._lds_view.operation = operation if "dscnt" in step.counters else None
            if is_expert:
                expert.check(step, operation)
                if a0 and (slow_matrix.pending or step.is_matrix):
                    slow_matrix.check(step)
            if operation:
                for counter in step.counters:
                    counters.add(counter, operation)
            elif step.waits:
                self._wait(step)
            self.pc = following = pc + step.size
            step.action(self)
            self.instructions += 1
            if self.pc != following:
                self.jumps += 1
            if self._gives_way or self.ended:
                break
        if self.ended:
            self._workgroup.leave(self._number)

    def later(self, counter: str, action: Callable[[], None], signals: Sequence[int] = ()) -> None:
        step, pc = self.step, self.step_pc

        def finish() -> None:
            try:
                self._lds_view.land(action)
            except Fault:
                self.step, self.step_pc = step, pc  # The copy is at fault, not the wait.
                raise

        operation = self._operation or Operation()
        operation.finish = finish
        self._counters.add(counter, operation)
        if signals:
            self._workgroup.expect_arrival(
                signals, operation, partial(self._counters.finish, counter, operation)
            )

    def signal_barrier(self) -> bool:
        self._lds_view.reach_barrier()
        self._signalled = self._barrier.completions + 1
        return self._barrier.arrive(self._number)

    def wait_at_barrier(self) -> None:
        if self._signalled is None:
            raise Fault("the wave waits at a barrier that it has not signalled")
        self._awaited_completion, self._signalled = self._signalled, None
        self._gives_way = not self.can_run

    def signal_cluster(self) -> bool:
        return self._workgroup.signal_cluster()

    def wait_for_cluster(self) -> None:
        self._cluster_waits += self._workgroup.is_in_cluster
        self._gives_way = not self.can_run

    def sleep(self) -> None:
        self._gives_way = True

    def _check_after_mode_write(self, step: Step) -> None:
        if step.name == "s_set_vgpr_msb" and step.instruction.immediate("simm16") & 0xFF != self.bank_mode:
            raise Fault("the hardware loses a change of banks that directly follows a write of MODE")

    def _wait(self, step: Step) -> None:
        for counter, limit in step.waits.items():
            self._counters.wait(counter, limit)
            self._expert.wait(counter, limit)
