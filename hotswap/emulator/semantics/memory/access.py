"""Memory instructions. A load writes its registers at once; only copies to and from LDS are put off."""

import re

import numpy as np

from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.semantics.memory import lds, tensor
from hotswap.emulator.semantics.memory.addressing import ADDRESS_MASK, Buffer, locator
from hotswap.emulator.semantics.memory.atomics import atomic
from hotswap.emulator.semantics.memory.transfers import active_lanes, data_type, load, read_register, store
from hotswap.emulator.wave import U64, Memory, Wave, do_nothing
from hotswap.isa import Format, Instruction, Unit, Vgpr

TH_ATOMIC_RETURN = 1

_CHANGES_NOTHING = re.compile(r".*prefetch.*|global_(inv|wb|wbinv)|s_dcache_inv|s_atc_probe.*")


def prepare(instruction: Instruction) -> Action | None:
    name, opcode = instruction.name, instruction.opcode
    if _CHANGES_NOTHING.fullmatch(name):
        return do_nothing
    if opcode.unit is Unit.DS:
        return lds.prepare(instruction)
    if opcode.unit is Unit.SMEM:
        return _scalar_load(instruction)
    if opcode.format is Format.TENSOR:
        return tensor.prepare(instruction)
    if name.startswith("tensor_") or name.endswith("_block") or instruction.modifier("tfe"):
        return None
    if "_async_" in name:
        return _asynchronous_copy(instruction)
    locate = locator(instruction)
    result = instruction["vdst" if "vdst" in instruction else "vdata"]
    if "_atomic_" in name:
        returns = instruction.modifier("th") & TH_ATOMIC_RETURN
        target = result if returns and isinstance(result, Vgpr) else None
        return atomic(name, target, [instruction.vgpr("vdata")], locate)
    if not isinstance(result, Vgpr):
        return None
    return load(name, result, locate) if "_load_" in name else store(name, result, locate)


def _scalar_load(instruction: Instruction) -> Action:
    target, base, scalar_offset = instruction.operands
    kind, size = data_type(instruction.name)
    offset, scale = instruction.modifier("offset"), size if instruction.modifier("scale_offset") else 1
    is_buffer = instruction.name.startswith("s_buffer_")

    def run(wave: Wave) -> None:
        memory: Memory = Buffer(wave, base, is_scalar=True) if is_buffer else wave.memory
        address = (
            offset + scale * wave.read_scalar(scalar_offset) + (0 if is_buffer else wave.read_scalar(base))
        )
        # The hardware ignores the low bits of a misaligned address.
        data = memory.read(np.array([address & ADDRESS_MASK & -min(size, 4)], np.uint64), size)
        wave.write_scalar(target, int.from_bytes(data.tobytes(), "little", signed=kind == "i"))

    return run


def _asynchronous_copy(instruction: Instruction) -> Action:
    is_load = "vdst" in instruction
    register = instruction.vgpr("vdst" if is_load else "vdata").index
    locate, size = locator(instruction), data_type(instruction.name)[1]
    # The offset applies to both addresses.
    offset = np.array(instruction.modifier("offset") & 0xFFFFFFFF, np.uint32)

    def run(wave: Wave) -> None:
        lanes = active_lanes(wave)
        local = (read_register(wave, register, lanes) + offset).astype(U64)
        if is_load and lds.may_be_masked(local):
            wanted = ~lds.is_masked(local)
            lanes, local = lanes[wanted], local[wanted]
        if not len(lanes):
            wave.later("asynccnt", lambda: None)
            return
        memory, addresses = locate(wave, lanes)
        if is_load:
            data = memory.read(addresses, size)
            wave.later("asynccnt", lambda: wave.lds.write(local, data))
        else:
            wave.later("asynccnt", lambda: memory.write(addresses, wave.lds.read(local, size)))

    return run
