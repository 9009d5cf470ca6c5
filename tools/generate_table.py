"""Generates hotswap/isa/opcodes.txt from LLVM 22. Usage: generate_table.py [OUTPUT]

Every opcode number of every format is put to LLVM's disassembler. For those that it accepts, each
field that the format may have is changed in turn, and what changes in LLVM's answer tells whether
the opcode uses the field, and for what. A bit that changes the answer unexplained is an error.
"""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import generate_table_fields as fields
from generate_table_llvm import built_probe, running

from hotswap.isa import formats
from hotswap.isa.formats import ENCODING_BY_PREFIX, ENCODINGS, VIRTUAL_OP_SEL, Format

TABLE = Path(__file__).parents[1] / "hotswap/isa/opcodes.txt"
HEADER = """\
# The gfx1250 opcodes (wave32). Generated from LLVM 22 by tools/generate_table.py: do not edit.
# Opcodes with the same layout share a block; hotswap/isa/layouts.py explains its lines."""

FIELD_BITS = {"vgpr": 8, "source": 9, "scalar": 8, "sgpr": 7, "pair": 6, "opposite": 7}
ROLES = ("src0", "src1", "src2", "dst")
ROLE_REVEALING_MODE = 0b11_10_01_00  # each role's bank is its number

CHANGES_PC = re.compile(r"s_(set_pc|swap_pc|add_pc|call|rfe)_i64")


@dataclass
class Operand:
    name: str
    kind: str
    shift: int = 0
    bits: int = 0
    number: int = 0  # of the register that the probe puts there
    accepts: str = "-"
    width: str = "1"
    type: str = "b32"
    access: str = "r"
    role: str = "-"

    def __str__(self):
        field = f"{self.kind}@{self.shift}+{self.bits}"
        columns = f"{self.name:<10} {field:<15} {self.access:<3} {self.type:<6} {self.accepts:<4}"
        return f"{columns} {self.role:<4} {self.width}"


def deposit(bits, positions, value):
    for index, position in enumerate(positions):
        bits = bits & ~(1 << position) | (value >> index & 1) << position
    return bits


def register_in(text, number, letter="[vs]"):
    """The match of the register or tuple that starts at `number`; group 1 is a tuple's last register."""
    return re.search(rf"(?<!\w){letter}(?:{number}\b|\[{number}:(\d+)\])", text)


def width_in(text, number):
    found = register_in(text, number)
    return 0 if not found else int(found[1] or number) - number + 1


class Study:
    """Works out the layout of one opcode. `self.bits` is always an encoding that LLVM accepts."""

    def __init__(self, probes, format, dpp, bits):
        self.brief, self.full, self.banked = probes
        self.format, self.dpp, self.bits = format, dpp, bits
        self.encoding = ENCODINGS.get(format)
        self.name = self.brief.ask(bits).name
        self.words = 4 if format is Format.VOP3PX2 else self.encoding.words + bool(dpp)
        self.operands = []
        self.modifiers = {}

    def run(self):
        returns = "_atomic_" in self.name and self.format in (Format.FLAT, Format.GLOBAL, Format.BUFFER)
        if returns and self.brief.ask(self.bits | fields.ATOMIC_RETURN).name == self.name:
            self.bits |= fields.ATOMIC_RETURN
        self.find_registers()
        self.answer = self.full.ask(self.bits)
        banked_text = self.banked.ask(self.bits).text
        for operand in self.operands:
            self.describe(operand, banked_text)
        self.operands.sort(key=lambda operand: register_in(self.answer.text, operand.number).start())
        self.find_immediates()
        self.find_vcc()
        self.find_modifiers()
        for operand in self.operands:
            self.find_sizing(operand)
        self.find_template()
        self.expose_matrix_bits()
        return self

    def find_registers(self):
        for index, slot in enumerate(fields.SLOTS[self.format]):
            if self.dpp and slot.name == "src0":
                slot = fields.Slot("src0", 32 * self.encoding.words, ("vgpr",))
            number = 8 * index + 8 + (slot.kinds == ("opposite",))
            for kind in slot.kinds:
                if self.try_register(slot, kind, number):
                    break

    def try_register(self, slot, kind, number):
        values = {
            "source": {"s": number, "v": 256 + number},
            "vgpr": {"v": number},
            "opposite": {"v": number // 2},
            "pair": {"s": number // 2},
        }.get(kind, {"s": number})
        positions = fields.span(slot.shift, 8 if slot.name == "vdst" else FIELD_BITS[kind])
        accepts = ""
        for letter, value in values.items():
            bits = deposit(self.bits, positions, value)
            answer = self.brief.ask(bits)
            found = answer.name == self.name and register_in(answer.text, number, letter)
            if found and not re.match(r"(\.l)?/\*Invalid", answer.text[found.end() :]):
                self.bits, accepts = bits, letter + accepts
        if accepts:
            name = "sdst" if slot.name == "vdst" and re.match("v_cmp|v_s_", self.name) else slot.name
            self.operands.append(Operand(name, kind, slot.shift, FIELD_BITS[kind], number, accepts))
        return bool(accepts)

    def describe(self, operand, banked_text):
        machine = self.answer.operands
        uses = [each for each in machine if re.match(rf"[VS]GPR{operand.number}(?!\d)", each.register)]
        width = width_in(self.answer.text, operand.number)
        half = uses[0].register.endswith("_LO16")
        written = any("w" in use.flags for use in uses)
        name = self.name.split(" :: ")[operand.name.endswith("Y")]
        merges = "dst" in operand.name and bool(fields.MERGES.fullmatch(name))
        merges |= written and (half or bool(fields.MERGES.fullmatch(name)))
        merges |= written and bool(self.dpp) and "v" in operand.accepts
        read = merges or any("r" in use.flags for use in uses)
        early = any("e" in use.flags for use in uses)
        operand.access = "r" * bool(read) + "w" * bool(written or merges) + "e" * early + "h" * half
        operand.width = str(width)
        operand.type = fields.OPERAND_TYPES.get(uses[0].type, "b16" if half else f"b{32 * width}")
        if operand.kind in ("source", "scalar") and uses[0].type in fields.OPERAND_TYPES:
            takes_literal = uses[0].type in fields.TAKES_LITERAL and not self.dpp
            operand.accepts += "c" + "l" * (takes_literal and self.format is not Format.VOPD3)
        if uses[0].type == fields.BARRIER_ID:
            operand.accepts = "mc"
        if half and "Lo128" in uses[0].register_class:
            operand.kind += "16"
        if "v" in operand.accepts and "Lo256" not in uses[0].register_class:
            physical = re.match(
                r"\S* /\*v\[?(\d+)", banked_text[register_in(banked_text, operand.number).end() :]
            )
            bank = int(physical[1]) // 256 if physical else 0
            operand.role = ROLES[bank]

    def changes_text(self, position):
        answer = self.brief.ask(self.bits ^ 1 << position)
        return answer.name == self.name and answer.text != self.answer.text

    def find_immediates(self):
        taken = {operand.name for operand in self.operands}
        if self.format in (Format.SOPP, Format.SOPK) and self.changes_text(0):
            place = 0 if self.name.startswith("s_setreg") else len(self.operands)
            self.operands.insert(place, Operand("simm16", "immediate", 0, 16, type="i16"))
        elif self.name.startswith("s_sendmsg_rtn"):
            self.operands.append(Operand("src0", "immediate", 0, 8, type="i16"))
        elif self.format is Format.SMEM and "sdst" not in taken and self.changes_text(6):
            place = 0 if "atc_probe" in self.name else len(self.operands)
            self.operands.insert(place, Operand("sdata", "immediate", 6, 7, type="i16"))
        if self.name == "s_setreg_imm32_b32":
            self.operands.append(Operand("imm", "literal", accepts="l", type="i32"))
        types = [each.type for each in self.answer.operands if each.type in fields.ALWAYS_LITERAL]
        dual = " :: " in self.name
        for suffix, name in zip("XY" if dual else [""], self.name.split(" :: "), strict=True):
            if found := re.search("fma(ak|mk)", name):
                after = "src0" if found[1] == "mk" else "vsrc1" if dual else "src1"
                place = [operand.name for operand in self.operands].index(after + suffix) + 1
                literal = Operand("imm" + suffix, "literal", accepts="l", type=fields.OPERAND_TYPES[types[0]])
                literal.width = str(fields.ALWAYS_LITERAL[types[0]])
                self.operands.insert(place, literal)

    def find_vcc(self):
        """The 32-bit encodings spell out a VCC that they have no field for."""
        for place, text in enumerate(self.answer.text.partition(" ")[2].split(", ")):
            if text.startswith("vcc_lo"):
                name, access = ("sdst", "w") if place < 2 else ("src2", "r")
                self.operands.insert(place, Operand(name, "vcc", accepts="s", access=access))

    def find_modifiers(self):
        used = {bit for operand in self.operands for bit in fields.span(operand.shift, operand.bits)}
        free = [bit for bit in range(32 * self.words) if bit not in used]
        answers = self.brief.ask_all([self.bits ^ 1 << bit for bit in free])
        changed = {
            bit: answer.text
            for bit, answer in zip(free, answers, strict=True)
            if (answer.name, answer.size) == (self.name, self.answer.size)
            and answer.text != self.answer.text
            and "Invalid immediate" not in answer.text
            and ("fake16" in answer.internal_name) == ("fake16" in self.answer.internal_name)
        }
        candidates = fields.CANDIDATES.get(self.format, [])
        if self.dpp:
            selector = self.encoding.dpp_selector
            candidates = candidates + fields.dpp_candidates(self.dpp, selector, 32 * self.encoding.words)
            used |= set(fields.span(selector, 9))
        for name, positions, marker in candidates:
            pattern = re.compile(marker or rf"(?<= ){name}\b\S*")
            before = pattern.findall(self.answer.text)
            live = [bit in changed and pattern.findall(changed[bit]) != before for bit in positions]
            if name in fields.PER_SOURCE and any(live):
                self.modifiers[name] = [bit if on else None for bit, on in zip(positions, live, strict=True)]
            elif any(live) or (name == "fi" and self.dpp == 8 and positions[0] in used):
                self.modifiers[name] = list(positions)
        used |= {bit for positions in self.modifiers.values() for bit in positions}
        if stray := {bit: text for bit, text in changed.items() if bit not in used}:
            raise RuntimeError(f"{self.answer.text}: unexplained bits {stray}")
        halves = {operand.name for operand in self.operands if operand.kind.endswith("16")}
        if halves:
            names = ("src0", "src1", "src2", "vdst")
            self.modifiers["op_sel"] = [
                VIRTUAL_OP_SEL + index if name in halves else None for index, name in enumerate(names)
            ]

    def find_sizing(self, operand):
        by = fields.SIZED_BY.get((self.format, operand.name))
        positions = by if isinstance(by, tuple) else self.modifiers.get(by)
        if by == "off":
            encodings = [self.bits, deposit(self.bits, fields.span(0, 7), fields.NULL)]
        elif positions:
            encodings = [deposit(self.bits, positions, value) for value in range(1 << len(positions))]
        else:
            return
        widths = [
            width_in(answer.text, operand.number) if answer.name == self.name else int(operand.width)
            for answer in self.brief.ask_all(encodings)
        ]
        if len(set(widths)) > 1:
            selector = "off" if by == "off" else ",".join(map(str, positions))
            operand.width = f"{','.join(map(str, widths))}?{selector}"

    def find_template(self):
        """What LLVM emits with default modifiers, less the opcode number and the operands."""
        template = self.answer.emitted & (1 << 32 * self.words) - 1
        for operand in self.operands:
            template = deposit(template, fields.span(operand.shift, operand.bits), 0)
        for name in ("th", "sve", "offen"):
            template = deposit(template, self.modifiers.get(name, ()), 0)
        if self.format is Format.VOP3PX2:
            self.template = template & ~(0xFF << 16 | 0xFF << 80)
        else:
            opcode = fields.span(self.encoding.opcode_shift, self.encoding.opcode_bits)
            self.template = deposit(template, opcode, 0)

    def expose_matrix_bits(self):
        """Keep the bits that are illegal on a matrix instruction visible, so that callers can refuse them."""
        if self.unit != "MATRIX":
            return
        body = 64 if self.format is Format.VOP3PX2 else 0
        taken = {bit for positions in self.modifiers.values() for bit in positions}
        leftover = [None if bit in taken else bit for bit in fields.span(body + 11, 3)]
        for name, first, count in (("neg_lo", 61, 3), ("neg_hi", 8, 3), ("clamp", 15, 1)):
            self.modifiers.pop(name, None)
            self.modifiers[name] = fields.span(body + first, count)
        if any(leftover):
            self.modifiers["op_sel"] = leftover
        if body:
            self.modifiers |= {"prefix_clamp": [15], "scale_src2": fields.span(50, 9)}

    @property
    def unit(self):
        if self.format is Format.SOPP or CHANGES_PC.fullmatch(self.name):
            return "CONTROL"
        if re.match(r"v_(wmma|swmmac)_(?!ld_scale)", self.name):
            return "MATRIX"
        for prefix, unit in (("SOP", "SALU"), ("SMEM", "SMEM"), ("VOP", "VALU"), ("DS", "DS")):
            if self.format.name.startswith(prefix):
                return unit
        return "VMEM"

    def implicit(self, registers, access):
        spelled = any(operand.kind == "vcc" and operand.access == access for operand in self.operands)
        names = {"SCC": "scc", "M0": "m0", "EXEC": "exec_lo", "EXEC_LO": "exec_lo"}
        if not spelled:
            names |= {"VCC": "vcc_lo", "VCC_LO": "vcc_lo"}
        found = {names[register] for register in registers if register in names}
        if (
            access == "r"
            and self.unit == "VALU"
            and not re.match("v_(read|write)lane|v_nop|v_pipeflush", self.name)
        ):
            found.add("exec_lo")
        if "exec_lo" in found and re.fullmatch(r"s_.*exec_b64", self.name):
            found.add("exec_hi")
        return " ".join(sorted(found))

    def layout(self):
        words = " ".join(f"{self.template >> 32 * index & 0xFFFFFFFF:08x}" for index in range(self.words))
        modifiers = " ".join(f"{name}={ranges(positions)}" for name, positions in self.modifiers.items())
        lines = [
            *(("operand", operand) for operand in self.operands),
            ("modifiers", modifiers),
            ("reads", self.implicit(self.answer.implicit_reads, "r")),
            ("writes", self.implicit(self.answer.implicit_writes, "w")),
        ]
        head = f"{self.format.name} {self.unit} dpp{self.dpp} {words}".replace("dpp0", "plain")
        return "\n".join([head, *(f"  {key} {value}" for key, value in lines if value)])


def ranges(positions):
    """Bit positions, lowest bit first, as `first+count` runs; `_` is a bit that the opcode lacks."""
    runs = []
    for position in positions:
        if position is not None and runs and runs[-1][0] is not None and sum(runs[-1]) == position:
            runs[-1][1] += 1
        else:
            runs.append([position, 1])
    texts = ("_" if first is None else f"{first}+{count}".removesuffix("+1") for first, count in runs)
    return ",".join(texts).rstrip("_,")


def opcode_bits():
    """Yield the format, number and identifying bits of every possible opcode."""
    for format, encoding in list(ENCODINGS.items())[1:]:
        for number in range(1 << encoding.opcode_bits):
            bits = int(encoding.prefix.ljust(32, "0"), 2) | number << encoding.opcode_shift
            if ENCODING_BY_PREFIX[bits >> formats.PREFIX_SHIFT] is encoding:
                yield format, number, bits
    for prefix in formats.SCALE_PREFIXES:
        for body in formats.SCALED_BODIES:
            yield Format.VOP3PX2, formats.scaled_number(prefix, body), prefix << 16 | body << 80


def dpp_variants(format):
    yield 0, 0
    encoding = ENCODINGS.get(format)
    if encoding and encoding.dpp_selector is not None:
        word = 32 * encoding.words
        # The defaults leave every lane where it is.
        yield 16, 250 << encoding.dpp_selector | 0xFF00E400 << word
        yield 8, 233 << encoding.dpp_selector | 0xFAC68800 << word


def studies(probes):
    for format, number, identity in opcode_bits():
        for dpp, dpp_bits in dpp_variants(format):
            seeds = [identity | dpp_bits | seed for seed in fields.SEEDS.get(format, (0,))]
            accepted = [
                ("op_sel_hi" in answer.text or "matrix_" in answer.text, place)
                for place, answer in enumerate(probes[0].ask_all(seeds))
                if answer.size
                and answer.name.endswith("_dpp") == bool(dpp)
                and (answer.size == 16) == (format is Format.VOP3PX2)
            ]
            if accepted:
                yield number, Study(probes, format, dpp, seeds[min(accepted)[1]]).run()


def share_source_types(found):
    """LLVM gives no type to a source that must be a VGPR, but does in the opcode's VOP3 form."""

    def base(name):
        return re.sub(r"(_e32|_e64)?(_dpp)?$", "", name.replace("v_dual_", "v_"))

    plain = [study for study in found if study.format in (Format.VOP3, Format.VOP3P) and not study.dpp]
    types = {(base(study.name), each.name): each.type for study in plain for each in study.operands}
    for study in found:
        for operand in study.operands:
            source = re.fullmatch(r"v?(src\d)([XY]?)", operand.name)
            if source and operand.kind.startswith("vgpr"):
                name = base(study.name.split(" :: ")[source[2] == "Y"])
                own = name.rpartition("_")[2] if re.search("fma[am]k", name) else operand.type
                operand.type = types.get((name, source[1]), own)


def generate():
    with (
        built_probe() as program,
        running(program, true16=True) as brief,
        running(program, true16=True, describe=True) as full,
        running(program, true16=True, mode=ROLE_REVEALING_MODE) as banked,
    ):
        numbered = list(studies((brief, full, banked)))
    share_source_types([study for _, study in numbered])
    blocks = defaultdict(list)
    for number, study in sorted(numbered, key=lambda pair: (pair[1].format, -pair[1].dpp % 17)):
        blocks[study.layout()].append(f"{number:03x} {study.name}")
    texts = ["\n".join([layout, "  opcodes", *rows]) for layout, rows in blocks.items()]
    return "\n\n".join([HEADER, *texts]) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1] if len(sys.argv) > 1 else TABLE).write_text(generate())
