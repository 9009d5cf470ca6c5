"""The release's rewrites of programs that can see their own addresses. The emulator says which are right."""

import numpy as np
import pytest

import hotswap
import support
from hotswap.emulator import Fault, launch
from support.trace import assert_verifies

DIRECTORY = support.FIXTURES / "released" / "observed"
REWRITES = sorted(path.name for path in DIRECTORY.glob("*.*.co"))
# All the others are wrong.
RIGHT = {
    "call_reads_pc.trampoline.co",
    "link_read_after_return.trampoline.co",
    "mode_write.auto.co",
    "mode_write.trampoline.co",
    "offsets_also_called_stripped.trampoline.co",
    "offsets_from_entry_stripped.trampoline.co",
    "pointer_compared.trampoline.co",
    "pointer_returned.trampoline.co",
    "pointer_spilled.trampoline.co",
    "self_pointer.trampoline.co",
}


def pair(name):
    return (DIRECTORY / f"{name.partition('.')[0]}.co").read_bytes(), (DIRECTORY / name).read_bytes()


def result(image, stepping):
    words = np.zeros(128, np.uint32)
    launch(image, "k", grid=(1, 1, 1), block=32, args=[words], stepping=stepping)
    return words.tolist()


@pytest.mark.parametrize("name", sorted(RIGHT))
def test_right_rewrite_is_accepted(name):
    original, rewritten = pair(name)
    assert result(rewritten, "a0") == result(original, "b0")
    assert_verifies(original, rewritten)


@pytest.mark.parametrize("name", [name for name in REWRITES if name not in RIGHT])
def test_wrong_rewrite_is_rejected(name):
    original, rewritten = pair(name)
    expected = result(original, "b0")
    try:
        found = result(rewritten, "a0")
    except Fault:
        found = None
    assert found != expected
    assert hotswap.verify(original, rewritten).failures


def test_kernel_may_run_off_the_end_of_the_code():
    source = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1"
    sites = ".rept 1500\nds_store_2addr_b32 v0, v0, v1 offset1:32\ns_mov_b32 s0, 0\n.endr\ns_endpgm"
    original = support.build(f"{sites}\n.kernel empty\n{source}", bss=4)
    assert_verifies(original, hotswap.rewrite(original, placement="trampoline").data)


@pytest.mark.parametrize("placement", ["trampoline", "auto"])
@pytest.mark.parametrize("name", ["call_reads_pc", "pointer_compared", "table_passed", "link_skips"])
def test_rewrite_that_keeps_what_is_observed_is_accepted(name, placement):
    original = (DIRECTORY / f"{name}.co").read_bytes()
    rewritten = hotswap.rewrite(original, placement=placement).data
    assert result(rewritten, "a0") == result(original, "b0")
    assert_verifies(original, rewritten)


def test_call_is_resolved_in_a_function_that_a_computed_jump_may_enter_anywhere():
    source = """
        s_get_pc_i64 s[6:7]
        here: s_add_nc_u64 s[6:7], s[6:7], {callee - here}
        s_swap_pc_i64 s[30:31], s[6:7]
        s_set_pc_i64 s[4:5]
        .kernel other
        s_endpgm
        .long 0
        callee: ds_store_2addr_b32 v0, v0, v1 offset1:32
        s_set_pc_i64 s[30:31]
    """
    original = support.build(source, strip=True)
    assert_verifies(original, hotswap.rewrite(original, placement="trampoline").data)


@pytest.mark.parametrize("name", ["copied_link", "padding_before_kernel", "tail_call_before_kernel"])
def test_jump_of_a_stripped_function_does_not_make_code_look_loaded(name):
    original = (support.FIXTURES / "stripped_jumps" / f"{name}.co").read_bytes()
    rewritten = hotswap.rewrite(original).data
    assert rewritten != original
    assert_verifies(original, rewritten)
