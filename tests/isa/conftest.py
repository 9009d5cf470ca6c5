import numpy as np
import pytest

from support import ROOT

RECORDED_MODE = 0b11_10_01_00


@pytest.fixture(scope="session")
def recorded():
    """An encoding of every opcode, with the bank mode and text that LLVM gave it."""
    lines = (ROOT / "fixtures/encodings/opcodes.txt").read_text().splitlines()
    rows = (line.split("\t") for line in lines if not line.startswith("#"))
    return [(tuple(int(word, 16) for word in words.split()), RECORDED_MODE, text) for words, text in rows]


@pytest.fixture(scope="session")
def noise(recorded):
    """Random words, then real encodings with a few bits flipped, which reach more of the table."""
    chance = np.random.default_rng(1250)
    real = np.array([word for words, _, _ in recorded for word in words], np.uint32)
    flips = np.uint32(1) << chance.integers(0, 32, len(real), dtype=np.uint32)
    return np.concatenate([chance.integers(0, 1 << 32, 8000, dtype=np.uint32), real, real ^ flips])
