"""Instructions that must not be neighbours, on either stepping.

Compiled code has to run, so nothing faults that LLVM 22 leaves unpadded: a hazard across a call or a return,
or an overwrite by a dual instruction. AMD's hand-written kernels have to run too. They are in expert
scheduling mode, and directly after a transcendental instruction they read its result, or overwrite its source
with f32 arithmetic.
"""

from hotswap.emulator.steps import VECTORS, Step
from hotswap.emulator.wave import Fault
from hotswap.isa.hazards import IS_SLOT, NEEDS_FOLLOWER, NEIGHBOURS, TRANSCENDENTAL, Neighbours, Use, use_of

_MAY_LEAVE_FUNCTION = ("s_swap_pc_i64", "s_set_pc_i64")


class Spacing:
    """Follows one wave. Unless it `is_waiting`, it needs to see only the steps that start a hazard."""

    def __init__(self) -> None:
        self._pending: list[tuple[Neighbours, Step]] = []
        self._needs_follower = self.is_waiting = False

    def check(self, step: Step, is_expert: bool) -> None:
        opcode = step.instruction.opcode.id
        if self._needs_follower and not IS_SLOT[opcode]:
            raise Fault("a VALU instruction must directly follow v_perm_pk16")
        self._needs_follower = bool(NEEDS_FOLLOWER[opcode])
        for hazard, producer in self._pending:
            if hazard.victims[opcode] and _depends(hazard, producer, step, is_expert):
                raise Fault(f"{hazard.reason}: {producer.instruction}")
        if step.name in _MAY_LEAVE_FUNCTION:
            self._pending = []
        self._pending = [(hazard, earlier) for hazard, earlier in self._pending if not hazard.slots[opcode]]
        self._pending += [(hazard, step) for hazard in NEIGHBOURS if hazard.producers[opcode]]
        self.is_waiting = self._needs_follower or bool(self._pending)


def _depends(hazard: Neighbours, producer: Step, step: Step, is_expert: bool) -> bool:
    # A step knows the halves of a VGPR apart, and stands in here for the whole registers of its effects.
    earlier, later = (
        use_of(
            each.instruction.opcode.id,
            each.effects._replace(vector_reads=each.reads & VECTORS, vector_writes=each.writes & VECTORS),
        )
        for each in (producer, step)
    )
    if step.name.startswith("v_dual"):
        later = later._replace(writes=0)
    if is_expert and hazard is TRANSCENDENTAL and step.is_valu:
        later = Use(reads=0, writes=0 if step.name.endswith("_f32") else later.writes & ~earlier.writes)
    return bool(hazard.held(earlier).clash(later))
