"""Adds the wait that must follow a dense WMMA on 8-bit or narrower floats, which finishes later on A0.

One wait serves a chain of such WMMAs that read none of each other's results, with nothing between them but
changes of bank and jumps.
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from hotswap.isa import READ, WRITE, opcode_mask
from hotswap.isa.hazards import FINISHES_LATE
from hotswap.rewriter.analysis.paths import MOST_JUMPS
from hotswap.rewriter.arrays import Indices, find, indices
from hotswap.rewriter.editing.stream import Stream
from hotswap.rewriter.patching.waits import VA_VDST
from hotswap.rewriter.rule import Rule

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


def missing_waits(stream: Stream, pads: Iterable[int]) -> Indices:
    """The WMMAs that need a wait directly after them. `pads` holds the gaps that will get a `v_nop`."""
    code, late = stream.code, stream.select(FINISHES_LATE)
    followers = _followers(stream, late)
    gaps = indices(sorted(pads))
    is_padded = (find(gaps, 2 * late + 1) >= 0) | (find(gaps, 2 * followers) >= 0)
    waits = IS_WAIT_ALU[code.opcodes[followers]] & (code.words[code.starts[followers]] & VA_VDST == 0)
    is_waited_for = waits & ~is_padded
    chained = np.where(is_padded, -1, find(late, followers))
    has_leader = np.bincount(chained + 1, minlength=len(late) + 1)[1:] > 0
    # Most stand alone, or end a chain; only the links of a chain need their registers looked at.
    is_missing = (chained < 0) & ~is_waited_for
    members = np.flatnonzero((chained >= 0) | has_leader)
    if len(members):
        operands = np.ascontiguousarray(np.array(stream.operands(late[members]), np.int16).T)
        registers = map(
            _registers, operands.reshape(len(members), -1).view(f"V{operands[0].nbytes}").ravel().tolist()
        )
        following = find(members, chained[members]).tolist()
        heads = np.flatnonzero(~has_leader[members]).tolist()
        is_missing[members[indices(_breaks(list(registers), following, heads))]] = True
    return late.compress(is_missing)


def _breaks(registers: list[tuple[int, int]], following: list[int], heads: list[int]) -> list[int]:
    """The links after which a chain must wait, because the next reads a result that may be pending."""
    breaks: set[int] = set()
    walked_from = [-1] * len(following)
    # A chain that is a closed loop has no head, and is picked up afterwards.
    for start in [*heads, *range(len(following))]:
        row, pending = (start if walked_from[start] < 0 else -1), 0
        while row >= 0:
            walked_from[row], pending, successor = start, pending | registers[row][1], following[row]
            if successor >= 0 and (
                row in breaks or walked_from[successor] == start or registers[successor][0] & pending
            ):
                breaks.add(row)
                pending, successor = 0, successor if walked_from[successor] < 0 else -1
            row = successor
    return list(breaks)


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
