"""Runs vector instructions on a bare wave."""

import warnings

import numpy as np

from hotswap.emulator.semantics.lookup import action_of
from hotswap.emulator.wave import Wave
from hotswap.isa import EXEC_LO, decode
from hotswap.isa.hardware import HW_REG_WAVE_MODE
from support import words

KEEP_DENORMALS = 0xF0
FP16_OVFL = 1 << 23


def execute(text, *, exec_mask=0xFFFFFFFF, mode=KEEP_DENORMALS, **registers):
    """`v3=` takes a value for each lane or one for all, or a row for each register from v3 on."""
    wave = Wave(None, None)
    wave.sgprs[EXEC_LO.index] = exec_mask
    wave.hardware_registers[HW_REG_WAVE_MODE] = mode
    for name, value in registers.items():
        index = int(name[1:])
        if name[0] == "s":
            wave.sgprs[index] = value
        else:
            rows = np.atleast_2d(value)
            wave.vgprs[index : index + len(rows)] = rows
    with warnings.catch_warnings(action="error"):
        action_of(decode(words(text)))(wave)
    return wave


def bits(values, dtype=np.float32):
    array = np.asarray(values).astype(dtype)
    return array.view(f"u{array.itemsize}")


def pair(values):
    """64-bit values as two registers."""
    wide = np.broadcast_to(np.asarray(values, np.uint64), 32)
    return np.array([wide & 0xFFFFFFFF, wide >> 32])


def wide(wave, index=0):
    return wave.vgprs[index + 1].astype(np.uint64) << 32 | wave.vgprs[index]
