"""Gives the draft its addresses and writes the result into the object."""

import numpy as np

from hotswap.elf import Editor
from hotswap.rewriter import jumps
from hotswap.rewriter.arrays import Indices, Words, distinct, indices, ranges
from hotswap.rewriter.edits import Edits
from hotswap.rewriter.program import Program
from hotswap.rewriter.text import GUARD, S_CODE_END, S_NOP
from hotswap.rewriter.trampolines import Pool, Trampoline

LEAST_GUARD = 384  # bytes that the instruction fetcher may read past the last instruction


def place(program: Program, edits: Edits, editor: Editor) -> list[Trampoline]:
    code, text, draft = program.code, program.text, edits.draft
    words = text.words.copy()
    same = draft.sites[draft.growth == 0]
    starts, lengths = code.starts[same], code.lengths[same].astype(np.int64)
    words[ranges(starts, lengths)] = draft.words[ranges(draft.position(starts), lengths)]

    trampolines: list[Trampoline] = []
    if len(grown := distinct(draft.sites[draft.growth > 0], _shorten_jumps(program, edits.jumps, words))):
        guard = np.full(
            program.object.kernels.prefetch_bytes.max(initial=LEAST_GUARD) // 4, S_CODE_END, np.uint32
        )
        least = 4 * (draft.growth.sum() + code.lengths[grown].sum() + len(guard))
        # The last words of the code, whatever they are, must not seem to run on into the pool.
        fence = guard[: int(program.flow.falls[len(code) - len(GUARD) - 1])]
        *tight, unlimited = editor.rooms()
        # An opaque function of unknown size would seem to take in any code added to its section.
        last = len(program.functions) - 1
        if last in program.flow.opaque and not program.functions.sizes[last]:
            tight = []
        for room in [*(room for room in tight if room.capacity >= least), unlimited]:
            pool = Pool(program, draft, grown, room.address // 4 + len(fence))
            if room is unlimited or 4 * (len(fence) + len(pool) + len(guard)) <= room.capacity:
                break
        editor.append_code(room, np.concatenate([fence, pool.build(words), guard]))
        trampolines = pool.trampolines
        origins = program.flow.address(indices([trampoline.first for trampoline in trampolines]))
        editor.add_labels(
            [f"hotswap.{origin:x}" for origin in origins.tolist()],
            4 * indices([trampoline.body for trampoline in trampolines]),
            4 * indices([trampoline.length for trampoline in trampolines]),
        )
    if edits.sites:
        for address, start, length in zip(
            text.section_addresses, text.section_starts, text.section_lengths, strict=True
        ):
            editor.write(int(address), words[start : start + length])
    return sorted(trampolines)


def _shorten_jumps(program: Program, sites: Indices, words: Words) -> Indices:
    """Put `s_branch` in place of each jump for which it reaches, and return the others."""
    flow, far = program.flow, []
    targets = flow.address(flow.targets[np.searchsorted(flow.sources, sites)]) // 4
    for index, source, target in np.stack([sites, flow.address(sites) // 4, targets], 1).tolist():
        if jumps.reaches(source, target):
            start, length = int(flow.code.starts[index]), int(flow.code.lengths[index])
            words[start : start + length] = jumps.branch(source, target) + [S_NOP] * (length - 1)
        else:
            far.append(index)
    return indices(far)
