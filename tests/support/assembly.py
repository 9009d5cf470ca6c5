"""Assembly text to words. LLVM encodes the instructions; this adds labels and a few directives.

    .kernel NAME             start a kernel, 256-byte aligned after zero padding. Code that comes before
                             any .kernel or .function is a kernel called `kernel`
    .function NAME [global]  start a callable function
    NAME:                    a label, for s_branch, s_cbranch_*, s_call_i64 and expressions
    .long A, B               raw words; each is an expression
    .rept N ... .endr        repeat
    .pointer LABEL           add to `data` an 8-byte slot that the loader fills with LABEL's address
    {EXPRESSION}             a literal operand computed from labels, `data` and `bss`. It has 64 bits in a
                             *_u64 or *_b64 instruction and 32 elsewhere; lit({...}) and lit64({...}) choose
    ; text                   a comment

Nothing is added after the last instruction.
"""

import functools
import re
from dataclasses import dataclass, field

from support.encodings import encode

KERNEL_ALIGNMENT = 256
NAME = r"[A-Za-z_.$][\w.$]*"
LABELLED = re.compile(rf"({NAME}): ?(.*)")
BRANCH = re.compile(rf"((?:s_branch|s_cbranch_\w+|s_call_i64 [^,]+,) ?)({NAME})")
LITERAL = re.compile(r"(lit|lit64)\(\{(.*)\}\)|\{(.*)\}")
# Values that no inline constant or shorter literal can hold, by size in words.
PLACEHOLDERS = {1: "0x12345678", 2: "0x123456789abcdef"}


@dataclass
class Function:
    name: str
    is_kernel: bool
    is_global: bool
    start: int
    end: int = 0


@dataclass
class Program:
    """Code whose place in memory is not yet known. Offsets are in bytes, indices in words."""

    words: list = field(default_factory=list)
    labels: dict = field(default_factory=dict)
    functions: list = field(default_factory=list)
    pointers: list = field(default_factory=list)
    branches: list = field(default_factory=list)
    literals: list = field(default_factory=list)

    @property
    def size(self):
        return 4 * len(self.words)

    def resolve(self, addresses):
        """The final words, given the address of every label."""
        words = list(self.words)
        for index, label in self.branches:
            distance = self.labels[label] // 4 - (index + 1)
            if not -0x8000 <= distance <= 0x7FFF:
                raise ValueError(f"{label} is {distance} words from its branch, which is out of reach")
            words[index] |= distance & 0xFFFF
        for index, count, expression in self.literals:
            value = evaluate(expression, addresses)
            words[index : index + count] = [value >> 32 * part & 0xFFFFFFFF for part in range(count)]
        return words


@dataclass(frozen=True)
class Instruction:
    """`text` is what LLVM sees: a branch has offset 0 and an expression is a placeholder."""

    text: str
    target: str = ""
    expression: str = ""
    literal_words: int = 0


def evaluate(expression, addresses):
    numeric = re.sub(rf"(?<![\w.$]){NAME}", lambda name: str(addresses[name[0]]), expression)
    return eval(numeric, {"__builtins__": {}})


def assemble(source):
    statements = _statements(source)
    instructions = {line: _instruction(line) for line in set(statements) if _is_instruction(line)}
    encodings = encode({instruction.text for instruction in instructions.values()})
    program = Program()
    for line in statements:
        if not program.functions and not line.startswith((".kernel ", ".function ", ".pointer ")):
            _begin(program, "kernel", is_kernel=True, is_global=True)
        if instruction := instructions.get(line):
            _emit(program, instruction, encodings[instruction.text])
        elif line.endswith(":"):
            _define(program, line[:-1])
        else:
            _directive(program, line)
    if program.functions:
        program.functions[-1].end = program.size
    return program


def _statements(source):
    """One label, directive or instruction an item, with repeats written out."""
    blocks, counts = [[]], []
    for raw in source.splitlines():
        for line in _split(raw):
            if line.startswith(".rept "):
                counts.append(evaluate(line.removeprefix(".rept "), {}))
                blocks.append([])
            elif line == ".endr":
                body = blocks.pop()
                blocks[-1] += body * counts.pop()
            else:
                blocks[-1].append(line)
    if counts:
        raise ValueError(".rept without .endr")
    return blocks[0]


@functools.cache
def _split(raw):
    line = " ".join(raw.partition(";")[0].split())
    if labelled := LABELLED.fullmatch(line):
        return (f"{labelled[1]}:", *_split(labelled[2]))
    return (line,) if line else ()


def _is_instruction(line):
    return not line.startswith(".") and not line.endswith(":")


def _instruction(line):
    if branch := BRANCH.fullmatch(line):
        return Instruction(f"{branch[1]}0", target=branch[2])
    if literal := LITERAL.search(line):
        wide = literal[1] == "lit64" if literal[1] else line.split()[0].endswith(("_u64", "_b64"))
        count = 2 if wide else 1
        text = LITERAL.sub(PLACEHOLDERS[count], line)
        return Instruction(text, expression=literal[2] or literal[3], literal_words=count)
    return Instruction(line)


def _emit(program, instruction, words):
    if instruction.target:
        program.branches.append((len(program.words), instruction.target))
    program.words += words
    if count := instruction.literal_words:
        program.literals.append((len(program.words) - count, count, instruction.expression))


def _define(program, label):
    if label in program.labels:
        raise ValueError(f"{label} is defined twice")
    program.labels[label] = program.size


def _begin(program, name, *, is_kernel, is_global):
    if program.functions:
        program.functions[-1].end = program.size
    if is_kernel:
        program.words += [0] * (-program.size % KERNEL_ALIGNMENT // 4)
    _define(program, name)
    program.functions.append(Function(name, is_kernel, is_global, program.size))


def _directive(program, line):
    match line.split():
        case [".kernel", name]:
            _begin(program, name, is_kernel=True, is_global=True)
        case [".function", name]:
            _begin(program, name, is_kernel=False, is_global=False)
        case [".function", name, "global"]:
            _begin(program, name, is_kernel=False, is_global=True)
        case [".pointer", label]:
            program.pointers.append(label)
        case [".long", *values]:
            for value in " ".join(values).split(","):
                program.literals.append((len(program.words), 1, value.strip(" {}")))
                program.words.append(0)
        case _:
            raise ValueError(f"unknown directive: {line}")
