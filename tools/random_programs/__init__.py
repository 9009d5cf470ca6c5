"""Seeded random programs, and what becomes of their rewrites. `tools/differential.py` is the command."""

from random import Random

from random_programs import assembly, c_programs
from random_programs.program import Program


def generate(seed: int) -> Program:
    """Of every three seeds in a row, two give C and one gives assembly."""
    generator = assembly.generate if seed % 3 == 2 else c_programs.generate
    return generator(Random(seed))
