"""The weak forms are what LLVM 24 emits for gfx1250. What is added covers its output for gfx1250-strict."""

import pytest

import hotswap
from support import sections
from support.trace import assert_kept, assert_rewrites, kernel

STORES, LOADS, REPLAYS = "s_wait_storecnt 0", "s_wait_loadcnt 0", "s_wait_xcnt 0"
SIGN, WIDE = "global_inv scope:SCOPE_SE", "global_inv scope:SCOPE_SYS"
DATA, POLL = "global_store_b32 v0, v1, s[4:5]", "global_load_b32 v1, v0, s[6:7] scope:SCOPE_DEV"
FLAG = "global_store_b32 v0, v2, s[6:7] scope:SCOPE_DEV"
BUFFER = "buffer_store_b32 v1, off, s[8:11], null"
ACQUIRE = [POLL, LOADS, SIGN, LOADS]
STRONG_ACQUIRE = [POLL, LOADS, WIDE, LOADS]
OPT_IN = {"enable": ["release-fences"]}
RELEASES = [
    (FLAG, "DEV"),
    ("global_store_b32 v0, v2, s[6:7] scope:SCOPE_SYS", "SYS"),
    ("global_atomic_add_u32 v0, v2, s[6:7] scope:SCOPE_DEV", "DEV"),
    ("flat_store_b32 v[4:5], v2 scope:SCOPE_SYS", "SYS"),
    ("flat_atomic_add_u32 v[4:5], v2 scope:SCOPE_DEV", "DEV"),
    (BUFFER, "SYS"),
    ("buffer_atomic_add_u32 v1, off, s[8:11], null", "SYS"),
]


def write_back(scope):
    return [f"global_wb scope:SCOPE_{scope}", STORES, REPLAYS]


@pytest.mark.parametrize(("write", "scope"), RELEASES)
def test_release_is_written_back_where_there_is_the_sign_or_on_request(write, scope):
    weak, strong = [DATA, STORES, write], [DATA, STORES, *write_back(scope), write]
    assert_rewrites([*ACQUIRE, *weak], [*STRONG_ACQUIRE, *strong])
    assert_rewrites([*ACQUIRE, *weak], [*STRONG_ACQUIRE, *strong], **OPT_IN)
    assert_rewrites(weak, strong, **OPT_IN)
    assert_kept(weak)


def test_lone_fence_may_release_as_well():
    assert_rewrites([DATA, STORES, SIGN], [DATA, STORES, *write_back("SYS")[:2], WIDE])


def test_fence_after_a_buffer_read_is_a_lone_one():
    read = ["buffer_load_b32 v1, off, s[8:11], null", LOADS]
    assert_rewrites([*read, SIGN], [*read, *write_back("SYS")[:2], WIDE])


def test_strong_fences_and_narrow_writes_are_kept():
    assert_kept([POLL, LOADS, "global_inv scope:SCOPE_DEV", FLAG])
    assert_kept([*write_back("DEV"), FLAG, DATA, f"{DATA} scope:SCOPE_SE"], **OPT_IN)


def test_buffer_writes_share_a_write_back_until_the_next_wait():
    run, added = [BUFFER, *[DATA] * 20, BUFFER, STORES], write_back("SYS")
    assert_rewrites([*run, BUFFER], [*added, *run, *added, BUFFER], **OPT_IN)


def test_clause_around_a_release_goes_even_when_its_rule_is_off():
    strong = ["s_nop 0", DATA, *write_back("DEV"), FLAG]
    assert_rewrites(["s_clause 1", DATA, FLAG], strong, disable=["clause"], **OPT_IN)


WEAK = [*ACQUIRE, DATA, STORES, FLAG, STORES, SIGN]
STRONG = [*STRONG_ACQUIRE, DATA, STORES, *write_back("DEV"), FLAG, STORES, *write_back("SYS")[:2], WIDE]


@pytest.mark.parametrize("placement", ["inline", "trampoline"])
def test_output_is_verified_and_final(placement):
    output = hotswap.rewrite(kernel(WEAK), placement=placement).data
    assert hotswap.verify(kernel(WEAK), output).ok
    assert not hotswap.rewrite(output).changed
    assert not hotswap.rewrite(output, **OPT_IN).changed


def test_acquire_is_widened_in_place():
    assert_rewrites(ACQUIRE, STRONG_ACQUIRE)
    before, after = (
        [(name, address, len(contents)) for name, address, contents in sections(data) if address]
        for data in (kernel(ACQUIRE), hotswap.rewrite(kernel(ACQUIRE)).data)
    )
    assert before == after
    assert hotswap.scan(kernel(ACQUIRE)).needs_rewrite


def test_disabled_rule_changes_nothing():
    assert hotswap.rewrite(kernel(WEAK), disable=["fences"]).data == kernel(WEAK)


def test_write_back_that_is_there_is_not_repeated():
    assert_rewrites([*write_back("DEV")[:2], FLAG], [*write_back("DEV"), FLAG], **OPT_IN)


def test_strong_invalidation_beside_a_sign_gets_no_write_back():
    assert_rewrites([DATA, STORES, WIDE, *ACQUIRE], [DATA, STORES, WIDE, *STRONG_ACQUIRE])


@pytest.mark.parametrize(
    ("index", "undone"), [(2, SIGN), (13, SIGN), *((index, []) for index in (6, 7, 8, 11, 12))]
)
def test_every_piece_is_needed(index, undone):
    new = kernel([*STRONG[:index], undone, *STRONG[index + 1 :]])
    assert any("on A0 needs" in failure.reason for failure in hotswap.verify(kernel(WEAK), new).failures)


def test_widening_alone_is_not_verified():
    assert not hotswap.verify(kernel([*ACQUIRE, FLAG]), kernel([*STRONG_ACQUIRE, FLAG])).ok


@pytest.mark.parametrize("wrong", ["global_inv scope:SCOPE_DEV", [WIDE, SIGN], []])
def test_sign_gives_way_to_system_scope_and_nothing_else(wrong):
    assert not hotswap.verify(kernel(ACQUIRE), kernel([POLL, LOADS, wrong, LOADS])).ok


def test_weak_object_is_not_verified():
    assert len(hotswap.verify(kernel(WEAK), kernel(WEAK)).failures) >= 3


def test_verifier_holds_an_added_write_back_to_its_waits():
    new = kernel([*write_back("DEV")[:2], FLAG])
    assert any("global_wb" in failure.reason for failure in hotswap.verify(kernel([FLAG]), new).failures)
