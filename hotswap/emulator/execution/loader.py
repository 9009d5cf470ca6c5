"""Loads a code object into memory as ROCm's loader does."""

import numpy as np

from hotswap.elf import CodeObject
from hotswap.emulator.memory import AddressSpace, Region
from hotswap.errors import BadInput

MAX_IMAGE_BYTES = 2 << 30

# The shift and size in bytes of R_AMDGPU_ABS32_LO, ABS32_HI, ABS64, ABS32 and RELATIVE64.
_RELOCATIONS = {1: (0, 4), 2: (32, 4), 3: (0, 8), 6: (0, 4), 13: (0, 8)}


def load(code_object: CodeObject, memory: AddressSpace) -> Region:
    """Offsets into the result are the object's own addresses."""
    size = max(segment.end for segment in code_object.loads)
    if size > MAX_IMAGE_BYTES:
        raise BadInput(f"the loaded image is larger than the limit of {MAX_IMAGE_BYTES >> 30} GiB")
    image = memory.add("the code object", np.zeros(size, np.uint8))
    file = np.frombuffer(code_object.data, np.uint8)
    for segment in code_object.loads:
        contents = file[segment.offset : segment.file_end]
        image.data[segment.address : segment.address + len(contents)] = contents

    for address, kind, value, is_defined in code_object.relocations[
        ["offset", "type", "value", "defined"]
    ].tolist():
        if kind not in _RELOCATIONS:
            raise BadInput(f"the relocation at {address:#x} has type {kind}, which the loader rejects")
        if not is_defined:
            raise BadInput(f"the relocation at {address:#x} names a symbol of another code object")
        shift, length = _RELOCATIONS[kind]
        if address + length > size:
            raise BadInput(f"the relocation at {address:#x} lies outside the loaded image")
        relocated = (image.base + value >> shift) % (1 << 8 * length)
        image.data[address : address + length] = list(relocated.to_bytes(length, "little"))
    return image
