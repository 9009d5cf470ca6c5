import pytest

from support.compare import assert_same
from support.trace import assert_kept, assert_refused, assert_rewrites

LO, HI = "src_flat_scratch_base_lo", "src_flat_scratch_base_hi"
COPY = f"s_mov_b64 s[0:1], {LO}"
# The first is how clang casts a private pointer to a flat one.
VECTOR = [
    "v_add_nc_u64 v[0:1], @, v[0:1]",
    "v_mov_b64 v[0:1], @",
    "v_cmp_eq_u64 vcc_lo, @, v[0:1]",
    "v_add_nc_u64 v[0:1], s[4:5], @",
    "v_lshl_add_u64 v[0:1], @, 1, @",
    "v_mad_nc_u64_u32 v[0:1], v0, s4, @",
    "v_lshlrev_b64 v[0:1], v0, @",
    "v_dual_add_f64 v[0:1], @, v[2:3] :: v_dual_mov_b32 v4, v5",
    "v_dual_add_f64 v[0:1], @, v[0:1] :: v_dual_mov_b32 v4, s4",
]
SCALAR = ["s_mov_b64 s[4:5], @", "s_add_nc_u64 s[4:5], s[4:5], @", "s_cmp_eq_u64 @, @"]


@pytest.mark.parametrize("reader", SCALAR)
def test_scalar_read_names_the_low_half(reader):
    assert_rewrites(reader.replace("@", HI), reader.replace("@", LO))


@pytest.mark.parametrize("half", [LO, HI])
@pytest.mark.parametrize("reader", VECTOR)
def test_vector_read_goes_through_a_pair(reader, half):
    assert_rewrites(reader.replace("@", half), [COPY, reader.replace("@", "s[0:1]")])


@pytest.mark.parametrize(
    "reader", [COPY, f"s_mov_b32 s0, {HI}", f"v_lshlrev_b64 v[0:1], {HI}, v[0:1]", "v_mov_b64 v[0:1], 231"]
)
def test_other_reads_and_a_literal_like_the_selector_are_kept(reader):
    assert_kept(reader)


def test_copy_that_would_overload_the_constant_bus_is_refused():
    assert_refused(f"v_mad_nc_u64_u32 v[0:1], {LO}, s4, {LO}", "flat-scratch-base", "constant bus")


def test_packed_read_of_the_high_half_is_refused():
    assert_refused(f"v_pk_add_f32 v[0:1], {HI}, v[0:1] op_sel_hi:[0,1]", "flat-scratch-base", "which half")


@pytest.mark.parametrize("reader", VECTOR + SCALAR)
def test_read_gives_the_same(reader):
    registers = [*range(256, 263), 0, 1]
    setup = "s_mov_b64 s[4:5], 9"
    assert_same(reader.replace("@", HI), registers, sgprs=["s4", "s5"], banks=0x55, setup=setup)
