"""Finds reachable instructions that A0 lacks or gets wrong."""

from collections.abc import Iterator

import numpy as np

from hotswap.isa import opcode_mask
from hotswap.verifier.fitness.errata import ERRATA
from hotswap.verifier.fitness.history import History
from hotswap.verifier.reading.control import Control
from hotswap.verifier.verdict import Failure, failure_at


def illegal_instructions(control: Control) -> Iterator[Failure]:
    image, history = control.image, History(control)
    reachable = np.flatnonzero(np.frombuffer(control.visited, np.bool_))
    opcodes = image.code.opcodes[reachable]
    present = np.flatnonzero(np.bincount(opcodes))
    for erratum in ERRATA:
        if not opcode_mask(erratum.opcodes)[present].any():
            continue
        suspects = reachable[opcode_mask(erratum.opcodes).take(opcodes)]
        if erratum.sieve:
            suspects = suspects[erratum.sieve(image.code, suspects)]
        for index in suspects.tolist():
            if erratum.applies(image.instruction(index)) and erratum.applies_at(history, index):
                yield failure_at(image, index, erratum.reason)
