"""The one result of compiling. The code object, the listing, the packets and the report are views of it."""

import json
import struct
from itertools import accumulate
from typing import Any

from hotswap.compiler.emit import abi
from hotswap.compiler.machine.nodes import Function, Operand, Virtual
from hotswap.compiler.machine.occupancy import occupancy
from hotswap.compiler.machine.packets import Packet
from hotswap.compiler.regalloc.allocation import Allocation
from hotswap.compiler.rejection import Rejection
from hotswap.elf.builder import TAIL_WORDS, build
from hotswap.isa import NULL, Register, Sgpr, Vgpr, encode, op
from hotswap.isa.hardware import S_CODE_END, VCC

BRANCH_REACH = 1 << 17  # bytes
FIRST_TTMP = 108


class Frame:
    def __init__(self, function: Function, allocation: Allocation, packets: list[Packet]) -> None:
        self.function, self._allocation = function, allocation
        self._vgprs, self._sgprs = max(allocation.count(Vgpr), 1), max(allocation.count(Sgpr), 2)
        sizes = [4 * len(encode(each.instruction)) if each.instruction else 0 for each in packets]
        self._offsets = [0, *accumulate(sizes)]
        labels = {each.label: self._offsets[place] for place, each in enumerate(packets)}
        self._packets = [
            _aimed(each, labels[each.target] - end) if each.target else each
            for each, end in zip(packets, self._offsets[1:], strict=True)
        ]
        self._metadata = abi.metadata(function, self._vgprs, self._sgprs)
        words = [word for each in self._packets if each.instruction for word in encode(each.instruction)]
        code = struct.pack(f"<{len(words)}I", *words)
        self.data = build(function.module.name, code, abi.descriptor(function, self._vgprs), self._metadata)

    def assembly(self) -> str:
        name = json.dumps(self.function.module.name, ensure_ascii=False)
        lines = ['.amdgcn_target "amdgcn-amd-amdhsa--gfx1250"', ".text", f".protected {name}"]
        lines += [f".globl {name}", f".type {name},@function", ".p2align 8", f"{name}:"]
        for instruction, _, reason, label, target in self._packets:
            if label:
                lines.append(f"{label}:")
            elif instruction:
                text = f"{instruction.name} {target}" if target else str(instruction)
                lines.append(f"    {text:<48} ; {reason}" if reason else f"    {text}")
        lines += [f".size {name}, .-{name}", f".p2alignl 7, {S_CODE_END:#x}"]
        lines += [
            f".fill {TAIL_WORDS}, 4, {S_CODE_END:#x}",
            ".rodata",
            ".p2align 6",
            f".amdhsa_kernel {name}",
        ]
        lines += [f"    {each}" for each in abi.directives(self.function, self._vgprs, self._sgprs)]
        lines += [".end_amdhsa_kernel", ".amdgpu_metadata", abi.yaml(self._metadata), ".end_amdgpu_metadata"]
        return "\n".join([*lines, ""])

    def packets(self) -> dict[str, Any]:
        """A step that needed no instruction has a null mnemonic, and one with no result a null location."""
        locations = self._allocation.locations
        numbers = {result: None for step in self._allocation.steps for result in step.results}
        names = {virtual: f"%{number}" for number, virtual in enumerate(numbers)}

        def described(operand: Operand) -> dict[str, str | None]:
            if isinstance(operand, Virtual):
                return {"value": names[operand], "location": _spelt(locations[operand])}
            if isinstance(operand, Register):
                return {"value": None, "location": _spelt(operand)}
            return {"value": str(operand), "location": None}

        rows = [
            {
                "offset": offset,
                "mnemonic": instruction.name if instruction else None,
                "text": str(instruction) if instruction else None,
                "step": step.name if step else None,
                "location": _spelt(locations[step.results[0]]) if step and step.results else None,
                "operands": [described(each) for each in (*step.results, *step.operands)] if step else [],
                "modifiers": dict(step.modifiers) if step else {},
                "reason": reason,
                "line": step.line.number if step and step.line else None,
            }
            for (instruction, step, reason, label, _), offset in zip(
                self._packets, self._offsets, strict=False
            )
            if not label
        ]
        return {"format": "hotswap-packets-1", "kernel": self.function.module.name, "packets": rows}

    def report(self, detailed: bool = False) -> dict[str, Any]:
        module, pressure = self.function.module, self._allocation.pressure
        report = {
            "format": "hotswap-compile-report-1",
            "kernel": module.name,
            "target": module.target.name,
            "config": {key: _plain(value) for key, value in module.config.items()},
            "waves": module.waves,
            "instructions": sum(each.instruction is not None for each in self._packets),
            "code_bytes": self._offsets[-1],
            "pressure": {"vgpr": max(pressure[Vgpr], default=0), "sgpr": max(pressure[Sgpr], default=0)},
            "allocated": {"vgpr": self._vgprs, "sgpr": self._sgprs + VCC.count},
            "lds_bytes": self.function.lds_bytes,
            "occupancy": occupancy(self.function, self._vgprs)._asdict(),
            "remarks": list(module.remarks),
        }
        if detailed:
            report["rows"] = [
                {"step": step.name, "line": step.line and step.line.number, "vgpr": vgprs, "sgpr": sgprs}
                for step, vgprs, sgprs in zip(
                    self._allocation.steps, pressure[Vgpr], pressure[Sgpr], strict=True
                )
            ]
        return report


def _aimed(branch: Packet, distance: int) -> Packet:
    assert branch.instruction and branch.step
    if not -BRANCH_REACH <= distance < BRANCH_REACH:
        message = f"this loop has {abs(distance):,} bytes of code, and a branch reaches {BRANCH_REACH:,}"
        raise Rejection("encode", "loop-too-long", message, branch.step.line)
    return branch._replace(instruction=op[branch.instruction.name](distance // 4))


def _spelt(register: Register) -> str:
    if register == NULL:
        return "null"
    letter, first = "v" if isinstance(register, Vgpr) else "s", register.index
    if letter == "s" and first >= FIRST_TTMP:
        letter, first = "ttmp", first - FIRST_TTMP
    return f"{letter}{first}" if register.count == 1 else f"{letter}[{first}:{first + register.count - 1}]"


def _plain(value: object) -> object:
    return value if isinstance(value, int | float | str | None) else repr(value)
