"""Words of `.text` that are loaded by a roundabout way. A change to them is never verified."""

import pytest

import hotswap
import support
from hotswap.rewriter.analysis.control.dry_run import code_loads
from hotswap.verifier.reading import loads
from support.trace import assert_verifies

SITE = "ds_store_2addr_b32 v1, v0, v0 offset1:32"
RETURN = "s_set_pc_i64 s[30:31]"
UNKNOWN_CALL = "s_swap_pc_i64 s[30:31], s[12:13]"
TAKE = "s_get_pc_i64 s[4:5]\nhere: s_add_nc_u64 s[4:5], s[4:5], {words - here}"
LOAD = "s_load_b32 s6, s[4:5], 0\ns_wait_kmcnt 0"
STORE = "v_mov_b64 v[4:5], s[4:5]\nds_store_b64 v6, v[4:5]\ns_mov_b64 s[4:5], 0"
RELOAD = "ds_load_b64 v[8:9], v6\ns_wait_dscnt 0\nv_readfirstlane_b32 s4, v8\nv_readfirstlane_b32 s5, v9"
FAR = ".rept 2100\ns_mov_b32 s20, 0\n.endr"
COPY = "s_mov_b64 s[14:15], s[4:5]\ns_mov_b64 s[4:5], s[14:15]"
ROUTES = {
    "memory": f"{STORE}\n{RELOAD}",
    "far": FAR,
    "xor": "s_xor_b64 s[14:15], s[4:5], 0\ns_mov_b64 s[4:5], s[14:15]",
}
# These read as s_clause and a return. A rewrite of them as code gives the second.
TABLE, CHANGED = ".long 0xbf851eb8, 0xbe80481e", ".long 0xbf800000, 0xbe80481e"
PROLOGUE = "s_wait_loadcnt_dscnt 0\ns_wait_kmcnt 0"


def verify_with_site(source):
    """Against the same object, with its site rewritten as if nothing loaded from it."""
    original = support.build(source)
    return hotswap.verify(original, support.build(source.replace(SITE, "s_nop 0\ns_nop 0")))


def reasons(found):
    return " ".join(each.reason for each in found)


@pytest.mark.parametrize("route", ROUTES)
def test_table_that_reads_as_a_callee_must_stay(route):
    source = f"{UNKNOWN_CALL}\n{TAKE}\n{ROUTES[route]}\n{LOAD}\ns_endpgm\nwords: "
    original = support.build(source + TABLE)
    assert_verifies(original, original)
    assert "have changed" in reasons(hotswap.verify(original, support.build(source + CHANGED)).failures)


def test_table_may_be_addressed_from_the_end_of_the_code():
    source = f"{UNKNOWN_CALL}\n{TAKE}\ns_load_b32 s6, s[4:5], -8\ns_endpgm\n%s\nwords:"
    found = hotswap.verify(support.build(source % TABLE), support.build(source % CHANGED))
    assert "have changed" in reasons(found.failures)


def test_code_that_is_read_through_memory_is_unchecked():
    found = verify_with_site(f"{TAKE}\n{STORE}\n{RELOAD}\n{LOAD}\nwords: {SITE}\ns_endpgm")
    assert "through memory" in reasons(found.unchecked)


def test_words_whose_address_is_left_in_memory_are_unchecked():
    source = f"{UNKNOWN_CALL}\n{TAKE}\n{STORE}\ns_endpgm\nwords: "
    found = hotswap.verify(support.build(source + TABLE), support.build(source + CHANGED))
    assert "left in memory" in reasons(found.unchecked)


def test_code_beyond_the_search_is_unchecked(monkeypatch):
    source = f"{TAKE}\n{FAR}\n{LOAD}\nwords: {SITE}\ns_endpgm"
    assert "have changed" in reasons(verify_with_site(source).failures)
    monkeypatch.setattr(loads, "SHARED_STEPS", 0)
    assert "met its limit" in reasons(verify_with_site(source).unchecked)


@pytest.mark.parametrize("opening", ["s_nop 0", PROLOGUE])
def test_function_that_is_read_through_a_copy_must_stay(opening):
    source = f"{TAKE}\n{COPY}\n{LOAD}\ns_endpgm\n.function f\nwords: {opening}\n{SITE}\n{RETURN}"
    assert "have changed" in reasons(verify_with_site(source).failures)


def test_pointer_to_a_compiled_function_may_be_stored_among_others():
    function = f".function f\nwords: {PROLOGUE}\n{SITE}\n{RETURN}"
    original = support.build(f"{TAKE}\n{STORE}\n{RELOAD}\n{LOAD}\n{UNKNOWN_CALL}\ns_endpgm\n{function}")
    assert_verifies(original, hotswap.rewrite(original).data)


@pytest.mark.parametrize("route", [COPY, FAR], ids=["copy", "far"])
def test_site_that_is_also_loaded_is_refused(route):
    with pytest.raises(hotswap.Refused, match="a load may read them"):
        hotswap.rewrite(support.build(f"{TAKE}\n{route}\n{LOAD}\nwords: {SITE}\ns_endpgm"))


def test_function_that_is_read_after_its_call_must_stay():
    call = TAKE.replace("s[4:5]", "s[48:49]") + "\ns_swap_pc_i64 s[30:31], s[48:49]"
    function = f".function f\nwords: {PROLOGUE}\n{SITE}\n{RETURN}"
    found = verify_with_site(f"{call}\nglobal_load_b32 v2, v0, s[48:49]\ns_endpgm\n{function}")
    assert "have changed" in reasons(found.failures)


INDEXED = "global_load_b32 v2, v0, s[48:49]\ns_endpgm"
KEPT = TAKE.replace("s[4:5]", "s[48:49]")
CALL = "s_swap_pc_i64 s[30:31], s[48:49]"
FUNCTION = f".function f\nwords: {PROLOGUE}\n{SITE}\n{RETURN}"
BARE = "s_get_pc_i64 s[4:5]\nhere: s_mov_b64 s[14:15], s[4:5]"
WORDS = f"words: {SITE}\ns_endpgm"
READERS = {
    "indexed": f"{KEPT}\n{INDEXED}\n{FUNCTION}",
    "called": f"{KEPT}\n{CALL}\n{INDEXED}\n{FUNCTION}",
    "case": f"{KEPT}\ns_set_pc_i64 s[12:13]\ns_endpgm\n{INDEXED}\n{FUNCTION}",
    "bare": f"{BARE}\ns_load_b32 s6, s[14:15], 12\n{WORDS}",
    "bare sum": f"{BARE}\ns_add_nc_u64 s[4:5], s[14:15], {{words - here}}\n{LOAD}\n{WORDS}",
}


@pytest.mark.parametrize("reader", READERS)
def test_code_that_is_read_is_refused_and_must_stay(reader):
    assert "have changed" in reasons(verify_with_site(READERS[reader]).failures)
    with pytest.raises(hotswap.Refused, match="a load may read them"):
        hotswap.rewrite(support.build(READERS[reader]))


def test_site_that_is_read_through_memory_is_refused():
    with pytest.raises(hotswap.Refused, match="a load may read them"):
        hotswap.rewrite(support.build(f"{TAKE}\n{STORE}\n{RELOAD}\n{LOAD}\n{WORDS}"))


def test_callee_before_its_table_is_code():
    call = "s_load_b64 s[6:7], s[4:5], 0\ns_wait_kmcnt 0\ns_sub_nc_u64 s[4:5], s[4:5], s[6:7]"
    source = f"{TAKE}\n{call}\ns_swap_pc_i64 s[30:31], s[4:5]\ns_endpgm\n{SITE}\n{RETURN}\nwords: .long 12, 0"
    original = support.build(source)
    result = hotswap.rewrite(original)
    assert result.data != original
    assert_verifies(original, result.data)
    changed = support.build(source.replace(".long 12, 0", ".long 4, 0"))
    assert "have changed" in reasons(hotswap.verify(original, changed).failures)


FAR_READERS = {
    "function": f"{KEPT}\n{FAR}\n{INDEXED}\n{FUNCTION}",
    "called": f"{KEPT}\n{CALL}\n{FAR}\n{INDEXED}\n{FUNCTION}",
    "bare": f"{BARE}\n{FAR}\ns_add_nc_u64 s[4:5], s[14:15], {{words - here}}\n{LOAD}\n{WORDS}",
}


@pytest.mark.parametrize("reader", FAR_READERS)
def test_search_through_registers_does_not_stop_in_silence(reader, monkeypatch):
    source = FAR_READERS[reader]
    assert "have changed" in reasons(verify_with_site(source).failures)
    monkeypatch.setattr(loads, "SHARED_STEPS", 0)
    monkeypatch.setattr(code_loads, "SHARED_STEPS", 0)
    assert "met its limit" in reasons(verify_with_site(source).unchecked)
    with pytest.raises(hotswap.Refused, match="a load may read them"):
        hotswap.rewrite(support.build(source))
