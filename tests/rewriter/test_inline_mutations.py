"""`verify` rejects inline output in which any repaired reference is a little off."""

import struct

import pytest
from rewriter.helpers import SITE, memory, symbols, walk
from rewriter.inline_helpers import (
    LAST,
    RETURN,
    add,
    address_of,
    build,
    entry,
    kernel,
    offset_of,
    outgrown,
    padding,
    repeat,
    rewritten,
)

import hotswap
from support import words

READ = ["s_load_b32 s6, s[4:5], 0", "s_wait_kmcnt 0"]
STEPS = [add(amount) for amount in range(1, 6)]
CALLEE = [".function f", STEPS, SITE, RETURN, ".function g", RETURN]
ADD = "s_add_nc_u64 s[4:5], s[4:5], 0x123456789"
CARRY = ["s_get_pc_i64 s[4:5]", "a: s_add_co_u32 s4, s4, {data - a}", "s_add_co_ci_u32 s5, s5, 0"]
# It aims at the second step, since a wait that is added before the first counts as part of that one.
FETCH = "s_prefetch_inst s[4:5], 20, null, 1"
CALL = "s_call_i64 s[30:31], f"

# The code, an instruction like the one to change, and the word of it that holds the distance.
CASES = {
    "branch": (outgrown("main", "s_cbranch_execz on", SITE, STEPS, "on:", STEPS), "s_cbranch_execz 0", 0),
    "island": (
        kernel("main", "s_cbranch_execz on", SITE, repeat(6553, STEPS), "on:", STEPS),
        "s_branch 0",
        0,
    ),
    "data-literal": (outgrown("main", address_of("data", "a"), READ), ADD, 1),
    "correction": (outgrown("main", CARRY, READ), ADD, 1),
    "after-correction": (outgrown("main", CARRY, READ), "s_add_co_u32 s4, s4, 0x1234", 1),
    "long-branch": (outgrown("main", address_of("on", "a"), "s_set_pc_i64 s[4:5]", "on:", STEPS), ADD, 1),
    "prefetch": (outgrown("main", "s_get_pc_i64 s[4:5]", FETCH, SITE, STEPS), FETCH, 1),
    "relative-prefetch": (
        outgrown("main", "s_prefetch_inst_pc_rel 12, null, 1", SITE, STEPS),
        "s_prefetch_inst_pc_rel 0, null, 1",
        1,
    ),
    "entry-jump": ([kernel("main", CALL), CALLEE], "s_branch 0", 0),
    "far-entry-jump": ([".function f global", CALLEE[1:], kernel("main"), padding(33000)], None, 1),
    "long-call": ([outgrown("main", CALL), CALLEE], "s_add_nc_u64 s[30:31], s[30:31], 0x123456789", 1),
}


def changed(data, address, amount):
    image, offset = bytearray(data), offset_of(data, address)
    struct.pack_into("<I", image, offset, (struct.unpack_from("<I", data, offset)[0] + amount) % (1 << 32))
    return bytes(image)


@pytest.mark.parametrize("direction", [-1, 1])
@pytest.mark.parametrize("case", CASES)
def test_reference_that_is_one_word_off_is_rejected(case, direction):
    source, like, word = CASES[case]
    data = build(source, LAST, data=bytes(16))
    output = rewritten(data).data
    if like:
        found = [at for at, value in memory(output).items() if value >> 16 == words(like)[0] >> 16]
        address = [at for at in found if not word or memory(output)[at] == words(like)[0]][-1]
    else:
        address = walk(output, "f").jumps[1][1]
    assert hotswap.verify(data, changed(output, address + 4 * word, direction * (4 if word else 1))).failures


@pytest.mark.parametrize("target", ["old", "other", "within"])
def test_descriptor_that_leads_elsewhere_is_rejected(target):
    data = build(outgrown("main", repeat(20, STEPS)), LAST)
    output = rewritten(data).data
    moved = entry(output, "main")
    wrong = {"old": entry(data, "main"), "other": entry(data, "last"), "within": moved + 256}[target]
    assert hotswap.verify(
        data, changed(output, symbols(output)["main.kd"]["st_value"] + 16, wrong - moved)
    ).failures
