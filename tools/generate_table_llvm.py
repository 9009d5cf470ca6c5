"""Builds and runs the probe that asks LLVM 22 about encodings."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

# Small enough that a batch never fills the pipe to the probe while its answers go unread.
BATCH = 64
PROBE_BYTES = 20


class MachineOperand(NamedTuple):
    register: str
    register_class: str
    type: int
    tied_to: int
    flags: str


class Answer(NamedTuple):
    """What LLVM makes of an encoding. `size` is 0 if it rejects it."""

    size: int
    internal_name: str
    text: str
    details: list[str]

    @property
    def name(self):
        return " :: ".join(half.split(" ")[0] for half in self.text.split(" :: "))

    @property
    def emitted(self):
        return int.from_bytes(bytes.fromhex(self.details[0]), "little")

    @property
    def implicit_reads(self):
        return self.details[1].split()

    @property
    def implicit_writes(self):
        return self.details[2].split()

    @property
    def operands(self):
        columns = (column.split() for column in self.details[3:])
        return [MachineOperand(a, b, int(c), int(d), e) for a, b, c, d, e in columns]

    @property
    def valid(self):
        return self.size > 0 and not re.search(r"(?i)invalid|not supported", self.text)


class Probe:
    def __init__(self, process):
        self._process = process

    def ask(self, bits):
        return self.ask_all([bits])[0]

    def ask_all(self, encodings):
        """Answers for encodings that are given as little-endian integers."""
        answers = []
        for first in range(0, len(encodings), BATCH):
            batch = encodings[first : first + BATCH]
            line = " ".join(bits.to_bytes(PROBE_BYTES, "little").hex() for bits in batch)
            print(line, file=self._process.stdin, flush=True)
            for _ in batch:
                reply = self._process.stdout.readline()
                if not reply:
                    raise RuntimeError(f"LLVM crashed on one of: {line}")
                size, internal_name, text, *details = reply.rstrip("\n").split("\t")
                answers.append(Answer(int(size), internal_name, text, details))
        return answers


@contextmanager
def built_probe():
    """Compile the probe, and yield its path."""

    def flags(*options):
        return subprocess.check_output(["llvm-config-22", *options], text=True).split()

    source = Path(__file__).with_name("generate_table_probe.cpp")
    with tempfile.TemporaryDirectory() as directory:
        program = Path(directory, "probe")
        command = ["clang++-22", *flags("--cxxflags"), source, "-o", program, *flags("--ldflags", "--libs")]
        subprocess.run(command, check=True)
        yield program


@contextmanager
def running(program, *, true16=False, mode=0, describe=False):
    command = [program, "+real-true16" if true16 else "", str(mode), *["--describe"] * describe]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Probe(process)
