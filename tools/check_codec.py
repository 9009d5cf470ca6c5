"""Compares the codec with LLVM 22. Usage: check_codec.py [--record FILE] [DIRECTORY...]

Checks sample encodings of every opcode in the table, and every distinct instruction of the code
objects under the directories. --record writes LLVM's text for the samples, for tests without LLVM.
Exits 1 if a length, a name or a register differs. Other differences of text are only listed.
"""

import argparse
import random
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile
from generate_table_llvm import built_probe, running

from hotswap import isa
from hotswap.isa.codec import MAX_WORDS, identify

MODE = 0b11_10_01_00  # a different bank for each role
SAMPLES = 12
SHOWN = 40
RECORD_HEADER = (
    f"# Encodings of every opcode, with what LLVM 22 prints for them after s_set_vgpr_msb {MODE:#x}.\n"
    "# Written by tools/check_codec.py --record.\n"
)


def as_bits(words):
    return sum(word << 32 * place for place, word in enumerate(words))


def as_words(bits, count):
    return tuple(bits >> 32 * place & 0xFFFFFFFF for place in range(count))


def random_field(opcode, spec, chance):
    if spec.kind == "immediate":
        return chance.getrandbits(chance.choice((2, 4, 8, 16)))
    if spec.kind in ("vgpr", "opposite"):
        return chance.randrange(0, 224, 1 + (max(spec.widths) > 1))
    if spec.kind in ("vcc", "literal", "vgpr16"):
        return chance.randrange(128)
    # LLVM prints the selector in place of an inline constant in v_fmac with DPP.
    letter = chance.choice(
        spec.accepts.replace("c", "") if opcode.dpp and "fmac" in opcode.name else spec.accepts
    )
    if letter == "m":
        return isa.M0.index
    if letter == "v":
        return 256 + chance.randrange(0, 128 if spec.kind == "source16" else 224, 2)
    if letter == "s":
        selector = chance.choice((chance.randrange(0, 88, 4), chance.randrange(0, 88, 4), 106, 108, 124))
        return selector >> (spec.kind == "pair")
    if letter == "c":
        return chance.choice((chance.randrange(128, 209), chance.randrange(240, 249), 230, 235))
    return 254 if spec.type.endswith("64") and spec.shift < 32 and chance.random() < 0.5 else 255


def sample(opcode, chance, plain):
    """Random bits in the opcode's fields. LLVM says whether they are valid, and what they mean."""
    bits = opcode.template
    for spec in opcode.operands:
        bits |= (random_field(opcode, spec, chance) & spec.field_mask) << spec.shift
    for name, spec in opcode.modifiers.items():
        if not plain and chance.random() < 0.3 and not (name == "fi" and opcode.dpp == 8):
            value = chance.randrange(5 if name in ("matrix_a_fmt", "matrix_b_fmt") else 1 << 24)
            bits ^= spec.field.deposit(value) & (1 << 32 * opcode.layout.words) - 1
    small = chance.randrange(-20, 70) % (1 << 32)
    literal = chance.choice((chance.getrandbits(64), chance.getrandbits(15), small, 0x3F800000, 0x3C00))
    words = as_words(bits | literal << 32 * opcode.layout.words, MAX_WORDS)
    return words[: identify(as_bits(words))[1]]


def table_samples():
    chance = random.Random(0)
    return [sample(opcode, chance, plain=n % 4 == 3) for opcode in isa.OPCODES[1:] for n in range(SAMPLES)]


def corpus_encodings(directory):
    """The distinct instructions under a directory, with how often each occurs."""
    found = Counter()
    for path in sorted(directory.rglob("*.co")):
        with path.open("rb") as file:
            code = isa.scan(np.frombuffer(ELFFile(file).get_section_by_name(".text").data(), np.uint32))
        words = code.words.tolist()
        spans = zip(code.starts.tolist(), (code.starts + code.lengths).tolist(), strict=True)
        found.update(tuple(words[start:end]) for start, end in spans)
    return found


def registers(text):
    return re.findall(r"\b(?:(?:v|s|ttmp)(?:\d+\b|\[\d+:\d+\])|(?:vcc|exec)(?:_lo|_hi)?\b|m0\b|null\b)", text)


def physical(text):
    """LLVM's text with each register replaced by the physical one that it adds as a comment."""
    return re.sub(r"v(?:\d+(?:\.[lh])?|\[\d+:\d+\]) /\*(v[^*]*)\*/", r"\1", text)


def llvm_readings(encodings, probes):
    """LLVM's size, name and text for those encodings that it decodes.

    Its default syntax cannot show the upper half of a VGPR, so its true16 syntax is asked for that.
    """
    bits = [as_bits(words) for words in encodings]
    default, true16 = (probe.ask_all(bits) for probe in probes)
    readings = {}
    for words, plain, halved in zip(encodings, default, true16, strict=True):
        upper = re.search(r"\.h\b|op_sel", halved.text) and "fake16" in plain.internal_name
        answer = halved if upper or not plain.valid else plain
        # LLVM falls back on the prefix alone when it rejects the body of a scaled WMMA.
        if answer.valid and not (len(words) == 4 and "_ld_scale" in answer.name):
            readings[words] = answer._replace(text=physical(answer.text))
    return readings


def disagreement(words, answer):
    """The most serious way in which the codec differs from LLVM, or None."""
    instruction = isa.decode(words, MODE)
    ours, theirs = instruction.text(physical=True), answer.text
    if 4 * len(words) != answer.size:
        return "length"
    if instruction.name != answer.name:
        return "name"
    if isa.decode(isa.encode(instruction), MODE) != instruction:
        return "round trip"
    halves = re.findall(r"\.([lh])\b", theirs)
    if registers(ours) != registers(theirs) or (
        halves and halves != ["lh"[half] for half in instruction.halves.values()]
    ):
        return "registers"
    return None if without_halves(ours) == without_halves(theirs) else "text"


def without_halves(text):
    return re.sub(r"\.[lh]\b", "", text)


def check(title, counts, probes):
    """Print how the encodings compare. Return the number of failures, and LLVM's readings."""
    readings = llvm_readings(list(counts), probes)
    problems, examples = Counter(), {}
    for words, answer in readings.items():
        if problem := disagreement(words, answer):
            problems[problem] += 1
            examples.setdefault((problem, isa.decode(words).opcode.base), (words, answer.text))
    for (problem, _), (words, text) in sorted(examples.items())[:SHOWN]:
        ours = isa.decode(words, MODE).text(physical=True)
        print(f"{problem}: {hexadecimal(words)}\n  LLVM:  {text}\n  codec: {ours}")
    total, decoded = sum(counts.values()), sum(counts[words] for words in readings)
    print(f"{title}: LLVM decodes {decoded} of {total} instructions ({len(readings)} distinct)")
    print(f"  disagreements: {dict(problems) or 'none'}")
    return problems.total() - problems["text"], readings


def hexadecimal(words):
    return " ".join(f"{word:08x}" for word in words)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--record", type=Path)
    arguments = parser.parse_args()
    with (
        built_probe() as program,
        running(program, mode=MODE) as default,
        running(program, mode=MODE, true16=True) as true16,
    ):
        probes = default, true16
        failures, valid = check("table", Counter(table_samples()), probes)
        for directory in arguments.directories:
            failures += check(directory, corpus_encodings(directory), probes)[0]
    first_of_each = {isa.decode(words).opcode: words for words in reversed(valid)}
    if unchecked := [opcode.name for opcode in isa.OPCODES[1:] if opcode not in first_of_each]:
        print(f"no valid sample of: {', '.join(unchecked)}")
    if arguments.record:
        chosen = sorted(first_of_each.items(), key=lambda pair: pair[0].id)
        lines = (f"{hexadecimal(words)}\t{valid[words].text}\n" for _, words in chosen)
        arguments.record.write_text(RECORD_HEADER + "".join(lines))
    return 1 if failures or unchecked else 0


if __name__ == "__main__":
    sys.exit(main())
