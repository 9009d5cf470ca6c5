from support.trace import assert_rewrites

EXPERT = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"
SOURCES_READ = "s_wait_alu 0xff83"  # vm_vsrc(0)


def test_address_is_read_before_the_other_half_overwrites_it():
    after = [EXPERT, "ds_load_b32 v5, v4 offset:4", SOURCES_READ, "ds_load_b32 v4, v4"]
    assert_rewrites([EXPERT, "ds_load_2addr_b32 v[4:5], v4 offset1:1"], after)


def test_callee_inherits_the_scheduling_mode():
    call = [EXPERT, "s_call_i64 s[30:31], callee", "s_endpgm", ".function callee"]
    split = ["ds_load_b32 v4, v5", SOURCES_READ, "ds_load_b32 v5, v5 offset:4"]
    back = "s_set_pc_i64 s[30:31]"
    assert_rewrites([call, "ds_load_2addr_b32 v[4:5], v5 offset1:1", back], [call, split, back])


def test_independent_halves_need_no_wait():
    after = [EXPERT, "ds_store_b32 v1, v2", "ds_store_b32 v1, v3 offset:4"]
    assert_rewrites([EXPERT, "ds_store_2addr_b32 v1, v2, v3 offset1:1"], after)


def test_k_split_needs_only_its_completion_waits():
    half = "v_wmma_f32_16x16x64_fp8_fp8 v[0:7]"
    after = [EXPERT, f"{half}, v[8:15], v[24:31], 0", f"{half}, v[16:23], v[32:39], v[0:7]"]
    assert_rewrites([EXPERT, "v_wmma_f32_16x16x128_fp8_fp8 v[0:7], v[8:23], v[24:39], 0"], after)
