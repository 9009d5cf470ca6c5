"""Prints instructions as LLVM's disassembler does.

The exception is the upper half of a VGPR, which LLVM 22 by default omits or calls invalid for many
opcodes. Here it always shows: as `op_sel` where LLVM has that syntax, and otherwise as `.h`.
"""

from collections.abc import Iterator

from . import symbols
from .formats import Format, Unit
from .instruction import Instruction
from .layouts import OperandSpec
from .operands import NULL, Constant, Literal, Operand, Sgpr, Vgpr

_TTMP0 = 108
_FLAGS = {"clamp", "scale_offset", "nv", "idxen", "offen", "tfe", "r128", "matrix_a_reuse", "matrix_b_reuse"}
# Shown on an operand, or not shown by LLVM at all.
_SILENT = {"neg", "abs", "negX", "negY", "sve", "scale_src2"}
_ALWAYS_SHOWN = {"dpp8", "dpp_ctrl", "row_mask", "bank_mask"}


def instruction_text(instruction: Instruction, physical: bool) -> str:
    opcode = instruction.opcode
    if not opcode.id:
        return ".long " + ", ".join(f"{word:#010x}" for word in instruction.operands)
    texts = {
        spec.name: text
        for spec, operand in zip(opcode.operands, instruction.operands, strict=True)
        if (text := _operand(instruction, spec, operand, physical))
    }
    if opcode.format in (Format.VOPD, Format.VOPD3):
        head = " :: ".join(
            _with_operands(name, [text for key, text in texts.items() if key.endswith(suffix)])
            for name, suffix in zip(opcode.name.split(" :: "), "XY", strict=True)
        )
    else:
        head = _with_operands(opcode.name, list(texts.values()))
    return " ".join([head, *_modifiers(instruction)])


def _with_operands(name: str, operands: list[str]) -> str:
    return f"{name} {', '.join(operands)}".rstrip()


def _operand(instruction: Instruction, spec: OperandSpec, operand: Operand, physical: bool) -> str:
    """The empty string if the operand is left out."""
    if isinstance(operand, int):
        text = symbols.immediate(instruction.name, operand)
    elif isinstance(operand, Vgpr):
        text = _numbered("v", operand.index if physical else operand.index & 0xFF, operand.count)
        if spec.half_bit is not None and _shows_halves(instruction):
            text += ".h" if instruction.halves[spec.name] else ".l"
    elif isinstance(operand, Sgpr):
        text = _null(instruction, spec) if operand == NULL else _scalar(operand)
    elif isinstance(operand, Constant):
        text = _constant(spec, operand)
    else:
        text = _literal(instruction, spec, operand)
    if instruction.opcode.format is Format.SMEM and spec.name == "soffset":
        return _scalar_offset(instruction, text)
    return _signed(instruction, spec, operand, text) if instruction.modifiers else text


def _shows_halves(instruction: Instruction) -> bool:
    """Whether op_sel is written as `.l` and `.h`, for want of a syntax of its own."""
    opcode = instruction.opcode
    short = opcode.format in (Format.VOP1, Format.VOP2, Format.VOPC)
    return "op_sel" in instruction.modifiers and (short or opcode.base == "v_cndmask_b16")


def _numbered(prefix: str, first: int, count: int) -> str:
    return f"{prefix}{first}" if count == 1 else f"{prefix}[{first}:{first + count - 1}]"


def _scalar(register: Sgpr) -> str:
    if name := symbols.SCALAR_NAMES.get((register.index, register.count)):
        return name
    if _TTMP0 <= register.index < NULL.index:
        return _numbered("ttmp", register.index - _TTMP0, register.count)
    return _numbered("s", register.index, register.count)


def _null(instruction: Instruction, spec: OperandSpec) -> str:
    format = instruction.opcode.format
    if format is Format.TENSOR and spec.name in ("vaddr2", "vaddr3"):
        return "" if instruction["vaddr2"] == instruction["vaddr3"] else "null"
    if (spec.name == "vdst" and spec.sized_by) or (spec.name == "saddr" and format is Format.FLAT):
        return ""
    return "off" if spec.name in ("vaddr", "saddr") and instruction.name != "tensor_save" else "null"


def _constant(spec: OperandSpec, constant: Constant) -> str:
    value = constant.value
    if value is None:
        return symbols.SPECIAL_SOURCES.get(constant.selector, f"src_{constant.selector}")
    if isinstance(value, float) and spec.type == "i16":
        return f"{symbols.FLOAT_BITS['f16'][constant.selector - 240]:#x}"
    return f"{value:.8f}" if constant.selector == 248 and not spec.type.endswith("64") else str(value)


def _literal(instruction: Instruction, spec: OperandSpec, literal: Literal) -> str:
    """A literal that the assembler would encode more briefly is wrapped in lit() or lit64()."""
    value = literal.value
    if instruction.name == "s_setreg_imm32_b32":
        inline = _inline_constant("f32", value, 32)
        return _constant(spec, inline) if inline else f"{value:#x}"
    if literal.words == 2:
        if value >> 32 == 0:
            return f"lit64({value:#x})"
        return f"{value >> 32 if spec.type == 'f64' and not value & 0xFFFFFFFF else value:#x}"
    if spec.kind == "literal" or instruction.name == "v_pk_fmac_f16":
        inline = None
    elif spec.type in ("f16", "bf16"):
        inline = _inline_constant(spec.type, value & 0xFFFF, 16)
    elif spec.type.endswith("64"):
        inline = _inline_constant("f64", value << 32 if spec.type == "f64" else value, 64)
    else:
        inline = _inline_constant(spec.type[2:] if spec.type in ("v2f16", "v2bf16") else "f32", value, 32)
    if inline:
        return f"lit({value:#x})"
    return f"{value & 0xFFFF if spec.type in ('f16', 'i16') and spec.kind != 'literal' else value:#x}"


def _inline_constant(float_type: str, bits: int, size: int) -> Constant | None:
    signed = bits - (bits >> size - 1 << size)
    if -16 <= signed <= 64:
        return Constant(128 + signed if signed >= 0 else 192 - signed)
    floats = symbols.FLOAT_BITS[float_type]
    return Constant(240 + floats.index(bits)) if bits in floats else None


def _scalar_offset(instruction: Instruction, register: str) -> str:
    offset = instruction.modifier("offset")
    if "prefetch" in instruction.name:
        return f"{offset:#x}, {register}"
    return f"{offset:#x}" if register == "null" else f"{register} offset:{offset:#x}"


def _signed(instruction: Instruction, spec: OperandSpec, operand: Operand, text: str) -> str:
    """Apply `neg` and `abs`."""
    source = spec.name.removeprefix("v")
    if not source.startswith("src"):
        return text
    bit = 1 << int(source[3])
    absolute = instruction.modifier("abs") & bit
    text = f"|{text}|" if absolute else text
    if not instruction.modifier("neg" + source[4:]) & bit:
        return text
    number = isinstance(operand, Literal) or (isinstance(operand, Constant) and operand.value is not None)
    return f"neg({text})" if number and not text.startswith(("|", "lit")) else f"-{text}"


def _modifiers(instruction: Instruction) -> Iterator[str]:
    opcode = instruction.opcode
    for name in opcode.modifiers:
        shown = name in instruction.modifiers or name in _ALWAYS_SHOWN
        if not shown or name in _SILENT or (name == "offset" and opcode.format is Format.SMEM):
            continue
        if text := _modifier(instruction, name, instruction.modifier(name)):
            yield text


def _modifier(instruction: Instruction, name: str, value: int) -> str:
    opcode = instruction.opcode
    if name in _FLAGS:
        return name
    if name in ("op_sel", "op_sel_hi", "neg_lo", "neg_hi"):
        return _per_source(instruction, name, value)
    if name in symbols.ENUMERATIONS:
        names = symbols.ENUMERATIONS[name]
        return f"{name}:{names[value] if value < len(names) else value}"
    match name:
        case "omod":
            return ("mul:2", "mul:4", "div:2")[value - 1]
        case "th":
            return "th:" + symbols.temporal_hint(opcode.name, value, instruction.modifier("scope"))
        case "dpp8":
            return f"dpp8:[{','.join(str(value >> 3 * lane & 7) for lane in range(8))}]"
        case "dpp_ctrl":
            return symbols.dpp_control(value)
        case "offset" if opcode.name == "ds_swizzle_b32":
            return "offset:" + symbols.swizzle(value)
        case "row_mask" | "bank_mask":
            return f"{name}:{value:#x}"
        case "bitop3" if value > 10:
            return f"{name}:{value:#x}"
    return f"{name}:{value}"


def _per_source(instruction: Instruction, name: str, value: int) -> str:
    opcode = instruction.opcode
    if _shows_halves(instruction):
        return ""
    places = [place for place in range(3) if f"src{place}" in instruction]
    if opcode.unit is Unit.MATRIX:
        places = [0, 1, 2]
    elif opcode.name.startswith("v_cmp_") and not opcode.dpp:
        places.append(3)
    elif opcode.name.startswith("v_permlane"):
        places = [0, 1]
    elif opcode.format is Format.VOP3 and not opcode.name.startswith("v_cmp"):
        places += [2, 3] if opcode.base == "v_fmac_f16" else [3]
    return f"{name}:[{','.join(str(value >> place & 1) for place in places)}]"
