"""Finds the loads whose address is made from one that points among the code."""

from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from hotswap.isa import Instruction, Sgpr, Unit, Vgpr, opcode_mask
from hotswap.isa.hardware import EVERY_SGPR
from hotswap.verifier.reading.addresses import Computed, Use
from hotswap.verifier.reading.image import Image, Kind, decoded

if TYPE_CHECKING:
    from hotswap.verifier.reading.control import Control

SEARCH_LIMIT = 2000  # instructions from each address
VECTORS = 128  # in a set of registers, the VGPRs come above the scalars
_CARRIES_ADDRESS = opcode_mask(
    "[sv]_(dual_)?(mov|add|sub|or|and_b|lshl_add|mad|cndmask|cselect|read|writelane).*"
)


class Load(NamedTuple):
    instruction: int
    address: int
    size: int | None  # None if it is indexed


def loads_from(control: "Control", found: Computed) -> list[Load]:
    image, loads = control.image, []
    stack = [(found.user, found.pair.mask, True)]
    seen: dict[int, int] = {}
    for _ in range(SEARCH_LIMIT):
        if not stack:
            break
        index, held, is_exact = stack.pop()
        if not held & ~seen.get(index, 0):
            continue
        seen[index] = seen.get(index, 0) | held
        instruction, effects = decoded(image.words(index))
        if _address_registers(instruction) & held:
            is_fixed = is_exact and effects.scalar_reads == found.pair.mask and not effects.vector_reads
            size = 4 * effects.scalar_writes.bit_count() if is_fixed else None
            loads.append(Load(index, found.address + instruction.modifier("offset"), size))
        is_read = (effects.scalar_reads | effects.vector_reads << VECTORS) & held
        held &= ~(effects.scalar_writes | effects.vector_kills << VECTORS)
        if is_read and _CARRIES_ADDRESS[image.opcodes[index]]:
            held |= effects.scalar_writes & EVERY_SGPR | effects.vector_writes << VECTORS
        is_exact &= not effects.scalar_writes & found.pair.mask
        stack += [(following, held, is_exact) for following in _following(control, index)]
    return loads


def loaded_pointer(image: Image, found: Computed, slots: Mapping[int, int]) -> Computed | None:
    """The address that the user of `found` fetches, if it reads one of the slots that the loader fills."""
    load = image.instruction(found.user)
    if load.name != "s_load_b64" or not isinstance(pair := load.operands[0], Sgpr):
        return None
    address = slots.get(found.address + load.modifier("offset"))
    return None if address is None else Computed(pair, address, (found.user,), Use.KEPT, found.user + 1, 0)


def _following(control: "Control", index: int) -> list[int]:
    image, kind = control.image, control.image.kinds[index]
    found = [] if kind in (Kind.JUMP, Kind.SET_PC, Kind.ADD_PC, Kind.END, Kind.PADDING) else [index + 1]
    is_short = kind in (Kind.BRANCH, Kind.JUMP, Kind.CALL)
    address = image.short_target(index) if is_short else control.resolved.get(index)
    target = None if address is None else image.index_at(address)
    if target is None and kind == Kind.SWAP_PC:
        return [*islice(control.functions - control.kernels, SEARCH_LIMIT), *found]
    if target is None and kind == Kind.SET_PC:
        return [call + 1 for call in islice(control.callees, SEARCH_LIMIT)]
    return found if target is None else [*found, target]


def _address_registers(instruction: Instruction) -> int:
    registers = 0
    if instruction.name.startswith(("s_load", "global_load", "flat_load", "cluster_load")):
        is_scalar = instruction.opcode.unit == Unit.SMEM
        for operand in instruction.operands[1:2] if is_scalar else instruction.operands[1:]:
            if isinstance(operand, Sgpr):
                registers |= operand.mask
            elif isinstance(operand, Vgpr):
                registers |= operand.mask << VECTORS
    return registers
