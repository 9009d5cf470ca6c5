"""What the runtime is told about a kernel: its descriptor and its metadata, as data and as assembly."""

import json
from typing import Any

from hotswap.compiler.machine.nodes import Function
from hotswap.compiler.machine.occupancy import granted_vgprs
from hotswap.elf import Descriptor
from hotswap.isa.hardware import LANES, VCC, VGPR_BLOCK

RSRC1 = 0xC00F0000  # forward progress, ordered memory, and denormals kept
RSRC2 = 0x384  # two user SGPRs, and all three workgroup ids
PROPERTIES = 0x408  # wave32, and the kernarg pointer


def descriptor(function: Function, vgprs: int) -> Descriptor:
    rsrc1 = RSRC1 | granted_vgprs(vgprs) // VGPR_BLOCK - 1
    return Descriptor(function.lds_bytes, 0, function.kernarg_bytes, 0, 0, rsrc1, RSRC2, PROPERTIES, 0)


def directives(function: Function, vgprs: int, sgprs: int) -> list[str]:
    """What makes an assembler write the same descriptor."""
    fields = {
        "group_segment_fixed_size": function.lds_bytes,
        "kernarg_size": function.kernarg_bytes,
        "user_sgpr_kernarg_segment_ptr": 1,
        "system_sgpr_workgroup_id_y": 1,
        "system_sgpr_workgroup_id_z": 1,
        "wavefront_size32": 1,
        "float_denorm_mode_32": 3,
        "next_free_vgpr": vgprs,
        "next_free_sgpr": sgprs,
    }
    return [f".amdhsa_{name} {value}" for name, value in fields.items()]


def metadata(function: Function, vgprs: int, sgprs: int) -> dict[str, Any]:
    module, by_reference = function.module, {".value_kind": "global_buffer", ".address_space": "global"}
    arguments = [
        {".name": each.name, ".offset": offset, ".size": each.value.type.bytes}
        | (by_reference if each.pointee else {".value_kind": "by_value"})
        for each, offset in zip(module.arguments, function.argument_offsets, strict=True)
    ]
    kernel = {
        ".args": arguments,
        ".gfx1250_revision": module.target.name.removeprefix("gfx1250-").upper(),
        ".group_segment_fixed_size": function.lds_bytes,
        ".kernarg_segment_align": 8,
        ".kernarg_segment_size": function.kernarg_bytes,
        ".max_flat_workgroup_size": LANES * module.waves,
        ".name": module.name,
        ".private_segment_fixed_size": 0,
        ".reqd_workgroup_size": [LANES * module.waves, 1, 1],
        ".sgpr_count": sgprs + VCC.count,
        ".symbol": f"{module.name}.kd",
        ".vgpr_count": vgprs,
        ".wavefront_size": LANES,
    }
    return {
        "amdhsa.kernels": [kernel],
        "amdhsa.target": "amdgcn-amd-amdhsa--gfx1250",
        "amdhsa.version": [1, 2],
    }


def yaml(value: object) -> str:
    """Strings are tagged, or LLVM would take an argument named N for false."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(yaml, value)) + "]"
    text = json.dumps(value, ensure_ascii=False)
    return f"!str {text}" if isinstance(value, str) else text
