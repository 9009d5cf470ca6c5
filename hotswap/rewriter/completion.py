"""Adds the wait that must follow a dense WMMA on 8-bit or narrower floats, which finishes later on A0.

One wait serves a chain of such WMMAs that read none of each other's results, with nothing between them but
changes of bank and jumps.
"""

from collections.abc import Container
from functools import lru_cache

import numpy as np

from hotswap.isa import READ, WRITE, opcode_mask
from hotswap.isa.hazards import FINISHES_LATE
from hotswap.rewriter.arrays import Indices, find, indices
from hotswap.rewriter.paths import MOST_JUMPS
from hotswap.rewriter.rule import Rule
from hotswap.rewriter.stream import Stream
from hotswap.rewriter.waits import VA_VDST

RULE = Rule(
    "wmma-wait",
    summary="Waits for a dense fp8, bf8, f8f6f4 or f4 WMMA to finish, which takes longer on A0",
    exact=True,
    evidence="AMD's newer rewriter",
)
WAIT = 0xBF880F9F  # s_wait_alu depctr_va_vdst(0)
IS_WAIT_ALU = opcode_mask("s_wait_alu")
MAY_INTERVENE = opcode_mask("s_wait_xcnt|s_set_vgpr_msb")
EVERY_BANK = sum(1 << 256 * bank for bank in range(4))


def missing_waits(stream: Stream, pads: Container[int]) -> Indices:
    """The WMMAs that need a wait directly after them. `pads` holds the gaps that will get a `v_nop`."""
    code, late = stream.code, stream.select(FINISHES_LATE)
    followers = _followers(stream, late)
    is_padded = np.array([2 * index + 1 in pads for index in late.tolist()], np.bool_)
    is_padded |= np.array([2 * index in pads for index in followers.tolist()], np.bool_)
    waits = IS_WAIT_ALU[code.opcodes[followers]] & (code.words[code.starts[followers]] & VA_VDST == 0)
    is_done: list[bool] = (waits & ~is_padded).tolist()
    chained = np.where(is_padded, -1, find(late, followers))
    following: list[int] = chained.tolist()

    operands = np.ascontiguousarray(np.stack(stream.operands(late), axis=2), np.int16)
    registers = [_registers(row.tobytes()) for row in operands]
    missing, walked_from = [], [-1] * len(late)
    heads = np.flatnonzero(np.bincount(chained + 1, minlength=len(late) + 1)[1:] == 0).tolist()
    # A chain that is a closed loop has no head, and is picked up afterwards.
    for start in [*heads, *range(len(late))]:
        row, pending = (start if walked_from[start] < 0 else -1), 0
        while row >= 0:
            walked_from[row], pending = start, pending | registers[row][1]
            successor = following[row]
            ends_here = successor < 0 or walked_from[successor] == start
            if not is_done[row] and (ends_here or registers[successor][0] & pending):
                is_done[row] = True
                missing.append(row)
            if is_done[row]:
                pending = 0
                ends_here = ends_here or walked_from[successor] >= 0
            row = -1 if ends_here else successor
    return late[indices(sorted(missing))]


def _followers(stream: Stream, instructions: Indices) -> Indices:
    """The next instruction along the path from each, passing over those that may come before the wait."""
    followers, moving = instructions + 1, np.arange(len(instructions))
    for _ in range(MOST_JUMPS):
        at = followers[moving]
        passes = MAY_INTERVENE[stream.code.opcodes[at]] | stream.is_pure_jump[at]
        moving, at = moving[passes], at[passes]
        if not len(moving):
            break
        followers[moving] = np.where(stream.falls[at], at + 1, stream.target[at])
    return followers


@lru_cache(maxsize=1 << 14)
def _registers(row: bytes) -> tuple[int, int]:
    """What an instruction reads and writes, as sets, from its row of `Operands`."""
    reads = writes = 0
    for first, count, in_any_bank, _, access in np.frombuffer(row, np.int16).reshape(-1, 5).tolist():
        registers = (1 << count) - 1
        registers = (registers << first % 256) * EVERY_BANK if in_any_bank else registers << first
        reads |= registers if access & READ else 0
        writes |= registers if access & WRITE else 0
    return reads, writes
