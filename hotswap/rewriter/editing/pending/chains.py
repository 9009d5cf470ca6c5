"""Where the cautious policy waits: after every low-precision WMMA, whatever follows it.

One wait serves a chain of such WMMAs that read none of each other's results, with nothing between them but
changes of bank and jumps. Invariant: every chain ends in a wait, and so does every closed loop of links.
"""

import numpy as np

from hotswap.isa import opcode_mask
from hotswap.rewriter.analysis.paths import MOST_JUMPS
from hotswap.rewriter.arrays import find, flagged, indices
from hotswap.rewriter.editing.coordinates import Drafted, Gaps
from hotswap.rewriter.editing.operands import Registers
from hotswap.rewriter.editing.pending.timeline import IS_WAIT_ALU
from hotswap.rewriter.editing.stream import Stream
from hotswap.rewriter.editing.workbench import Workbench
from hotswap.rewriter.patching.waits import VA_VDST

WAIT = 0xBF880F9F  # s_wait_alu depctr_va_vdst(0)
MAY_INTERVENE = opcode_mask("s_wait_xcnt|s_set_vgpr_msb")
NO_LINK = -1  # as `find` gives it


def chain_ends(bench: Workbench, late: Drafted) -> Drafted:
    """Those of the low-precision WMMAs that lack their wait."""
    stream = bench.stream
    code, followers = stream.code, _followers(stream, late)
    # Padding parts a WMMA from its follower, be that its wait or the next link.
    is_padded = bench.is_filled(Gaps.after(late)) | bench.is_filled(Gaps.before(followers))
    has_wait = IS_WAIT_ALU[code.opcodes[followers]] & (code.simm16(followers) & VA_VDST == 0) & ~is_padded
    next_link = np.where(is_padded, NO_LINK, find(late, followers))
    goes_on = next_link != NO_LINK
    has_leader = flagged(next_link[goes_on], len(late))
    # Most stand alone, or end a chain; only the links of a chain need their registers looked at.
    is_missing = ~goes_on & ~has_wait
    links = np.flatnonzero(goes_on | has_leader)
    if len(links):
        registers = stream.operands(Drafted(late[links])).registers()
        following = find(links, next_link[links]).tolist()
        heads = np.flatnonzero(~has_leader[links]).tolist()
        is_missing[links[indices(_breaks(registers, following, heads))]] = True
    return Drafted(late[is_missing])


def _breaks(registers: list[Registers], following: list[int], heads: list[int]) -> list[int]:
    """The links after which a chain must wait, because the next reads a result that may be pending."""
    breaks: set[int] = set()
    walked_from = [NO_LINK] * len(following)
    # A chain that is a closed loop has no head, and is picked up afterwards.
    for start in [*heads, *range(len(following))]:
        if walked_from[start] != NO_LINK:
            continue
        link, pending = start, 0
        while True:
            walked_from[link] = start
            pending |= registers[link].writes
            successor = following[link]
            if successor == NO_LINK:
                break
            closes_loop = walked_from[successor] == start
            if link in breaks or closes_loop or registers[successor].reads & pending:
                breaks.add(link)
                pending = 0
                if walked_from[successor] != NO_LINK:
                    break
            link = successor
    return list(breaks)


def _followers(stream: Stream, instructions: Drafted) -> Drafted:
    """The next instruction along the path from each, passing over those that may come before the wait."""
    followers, moving = instructions + 1, np.arange(len(instructions))
    for _ in range(MOST_JUMPS):
        at = followers[moving]
        passes = MAY_INTERVENE[stream.code.opcodes[at]] | stream.is_pure_jump[at]
        moving, at = moving[passes], at[passes]
        if not len(moving):
            break
        followers[moving] = np.where(stream.falls[at], at + 1, stream.target[at])
    return Drafted(followers)
