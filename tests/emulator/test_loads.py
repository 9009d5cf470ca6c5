"""Memory instructions on a bare wave."""

import numpy as np
import pytest

import support
from hotswap.emulator.memory import AddressSpace, Region, Scratch
from hotswap.emulator.semantics.lookup import action_of
from hotswap.emulator.wave import SHARED_BASE, SRC_FLAT_SCRATCH_BASE_LO, Wave
from hotswap.isa import EXEC_LO, Sgpr, decode

LANE = np.arange(32)


class Machine:
    """s[0:1] points at `words`, which count from 1000. LDS counts from 0, and v0 is 4 times the lane."""

    def __init__(self):
        self.words, self.lds = np.arange(1000, 1256, dtype=np.uint32), np.arange(256, dtype=np.uint32)
        self.wave = Wave(AddressSpace(), Region("LDS", self.lds.view(np.uint8)))
        self.base = self.wave.memory.add("words", self.words.view(np.uint8)).base
        self.wave.write_scalar(Sgpr(0, 2), self.base)
        self.wave.write_scalar(EXEC_LO, 0xFFFFFFFF)
        self.v = self.wave.vgprs
        self.v[0] = 4 * LANE

    def run(self, text):
        action_of(decode(support.words(text)))(self.wave)


@pytest.fixture
def machine():
    return Machine()


def test_scaled_offset_is_signed(machine):
    machine.v[1] = -LANE
    machine.run("global_load_b64 v[2:3], v1, s[0:1] offset:512 scale_offset")
    assert machine.v[3].tolist() == (1129 - 2 * LANE).tolist()


def test_d16_load_extends_into_its_half_and_keeps_the_other(machine):
    machine.v[1], machine.v[2] = 0, 0x11112222
    machine.run("global_load_d16_hi_i8 v2, v1, s[0:1]")
    assert set(machine.v[2]) == {0xFFE82222}


def test_buffer_is_checked_a_word_at_a_time(machine):
    machine.wave.write_scalar(Sgpr(4, 4), machine.base | 12 << 57)
    machine.run("buffer_load_b64 v[2:3], v0, s[4:7], null offen")
    assert machine.v[2:4, :4].tolist() == [[1000, 1001, 1002, 0], [1001, 1002, 0, 0]]
    machine.run("buffer_store_b32 v0, v0, s[4:7], null offen")
    assert machine.words[:4].tolist() == [0, 4, 8, 1003]


@pytest.mark.parametrize(("stride", "expected"), [(0, [1000, 0, 0, 0]), (3, [1000, 1001, 1002, 0])])
def test_scalar_buffer_holds_records_of_its_stride(machine, stride, expected):
    machine.wave.write_scalar(Sgpr(4, 4), machine.base | 4 << 57 | stride << 108)
    machine.run("s_buffer_load_b128 s[8:11], s[4:7], null")
    assert list(machine.wave.sgprs[8:12]) == expected


def test_flat_address_reaches_lds_and_each_lanes_own_scratch(machine):
    scratch = machine.wave.memory.add("scratch", np.zeros(32 * 16, np.uint8), Scratch).base
    machine.wave.special_sources[SRC_FLAT_SCRATCH_BASE_LO] = scratch
    machine.run("scratch_store_b32 off, v0, off offset:8")
    addresses = np.where(LANE % 2, scratch + (LANE << 52), SHARED_BASE) + 8
    machine.v[2], machine.v[3] = addresses & 0xFFFFFFFF, addresses >> 32
    machine.run("flat_load_b32 v4, v[2:3]")
    assert machine.v[4].tolist() == np.where(LANE % 2, 4 * LANE, 2).tolist()


def test_atomics_on_one_address_take_turns(machine):
    machine.v[1], machine.v[2] = 0, 3
    machine.run("global_atomic_add_u32 v3, v1, v2, s[0:1] th:TH_ATOMIC_RETURN")
    assert (sorted(machine.v[3]), machine.words[0]) == (list(range(1000, 1096, 3)), 1096)


def test_compare_and_swap_changes_only_what_matches(machine):
    machine.v[2], machine.v[3] = 7, 1001
    machine.run("global_atomic_cmpswap_b32 v0, v[2:3], s[0:1]")
    assert machine.words[:3].tolist() == [1000, 7, 1002]


def test_exchange_reads_every_input_before_it_writes(machine):
    machine.v[1] = 9
    machine.run("ds_storexchg_2addr_stride64_rtn_b32 v[0:1], v0, v1, v0 offset1:1")
    assert machine.v[:2].tolist() == [LANE.tolist(), (LANE + 64).tolist()]
    assert (machine.lds[5], machine.lds[69]) == (9, 20)


def test_bpermute_gives_zero_from_an_inactive_lane(machine):
    machine.wave.write_scalar(EXEC_LO, 0b111)
    machine.run("ds_bpermute_b32 v1, v0, v0 offset:4")
    assert machine.v[1, :3].tolist() == [4, 8, 0]


def test_swizzle_swaps_groups(machine):
    machine.run("ds_swizzle_b32 v1, v0 offset:swizzle(SWAP,4)")
    assert machine.v[1].tolist() == (4 * (LANE ^ 4)).tolist()


def test_16_bit_transpose_works_in_groups_of_eight_lanes(machine):
    machine.v[1] = 16 * LANE
    machine.run("ds_load_tr16_b128 v[4:7], v1")
    rows = machine.lds.view(np.uint16)[:256].reshape(4, 8, 8)
    assert machine.v[4:8].T.copy().view(np.uint16).tolist() == rows.swapaxes(1, 2).reshape(32, 8).tolist()


def test_tensor_load_pads_rows_and_zeroes_what_lies_outside(machine):
    machine.wave.write_scalar(Sgpr(4, 4), 1 | 16 << 32 | machine.base << 64 | 2 << 126)
    # Words, with one of padding after every four. A tile of 2 by 4 from a tensor of 2 by 3, with stride 10.
    machine.wave.sgprs[8:16] = [2 << 16 | 1 << 20 | 1 << 22, 3 << 16, 2 << 16, 4 << 16, 2, 10, 0, 0]
    machine.run("tensor_load_to_lds s[4:7], s[8:15]")
    assert machine.lds[3:14].tolist() == [3, 1000, 1001, 1002, 0, 8, 1010, 1011, 1012, 0, 13]
