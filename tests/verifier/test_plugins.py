"""Replacements that no erratum names pass if they are right, and never if they are wrong or out of sight."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hotswap
from support import ROOT, build
from support.trace import lines

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/writing-a-patch.md").read_text(), re.DOTALL)
USES = ["s_cselect_b32 s0, s0, s1", "global_store_b64 v[8:9], v[0:1], off", "s_endpgm"]
STORE, LOAD = "global_store_b32 v[2:3], v0, off", "global_load_b32 v0, v[2:3], off"
ADD = "v_add_nc_u32 v0, v1, v2"

RIGHT = [
    (ADD, "v_add_nc_u32 v0, v2, v1"),
    (ADD, ["v_sub_nc_u32 v7, 0, v2", "v_sub_nc_u32 v0, v1, v7"]),
    ("v_mul_lo_u32 v0, v1, 8", "v_lshlrev_b32 v0, 3, v1"),
    ("v_mul_f32 v0, 2.0, v1", "v_add_f32 v0, v1, v1"),
    ("v_mov_b32 v0, v1", "v_or_b32 v0, 0, v1"),
    ("v_mov_b64 v[0:1], v[2:3]", ["v_mov_b32 v0, v2", "v_mov_b32 v1, v3"]),
    ("s_cmp_lt_u32 s2, s3", "s_cmp_gt_u32 s3, s2"),
    ("s_not_b32 s0, s2", "s_xor_b32 s0, s2, -1"),
    ("ds_load_b64 v[0:1], v2", ["ds_load_b32 v0, v2", "ds_load_b32 v1, v2 offset:4", "s_wait_dscnt 0"]),
    ("ds_load_b64 v[0:1], v2", ["ds_load_b32 v0, v2", "ds_load_b32 v1, v2 offset:4"]),
]
WRONG = [
    (ADD, "v_sub_nc_u32 v0, v1, v2"),
    (ADD, "s_nop 0"),
    (ADD, ["v_sub_nc_u32 v8, 0, v2", "v_sub_nc_u32 v0, v1, v8"]),  # v8 is live
    (ADD, ["s_sleep 1", ADD]),
    (ADD, ["v_not_b32 v7, v1", ADD]),
    ("s_mov_b32 s0, s2", "s_or_b32 s0, s2, 0"),  # and so is SCC
    ("s_cmp_eq_u32 s2, 0x12345", "s_cmp_eq_u32 s2, 0x12344"),
    ("s_cmp_eq_u64 s[2:3], 7", "s_cmp_eq_u64 s[2:3], 6"),
    ("s_cmp_eq_u32 s2, s3", "s_cmp_eq_u32 s2, s4"),
    ("s_cmp_lt_u32 s2, s3", "s_cmp_le_u32 s2, s3"),
    ("v_cmp_lt_u32 vcc_lo, 1000, v1", "v_cmp_lt_u32 vcc_lo, 1001, v1"),
    ("v_cmp_lt_f32 vcc_lo, v1, v2", "v_cmp_nge_f32 vcc_lo, v1, v2"),
    ("v_max_u32 v0, 5, v1", "v_max_u32 v0, 4, v1"),
    (STORE + " scope:SCOPE_SYS", STORE),
    (LOAD + " th:TH_LOAD_NT", LOAD),
    (STORE, "s_nop 0"),
    (STORE, [STORE, STORE + " offset:4"]),
    ("ds_load_b64 v[0:1], v2", ["ds_load_b32 v0, v2", "ds_load_b32 v1, v2 offset:8"]),
    ("s_wait_loadcnt 0", "s_nop 0"),
    ("s_barrier_wait -1", "s_nop 0"),
    ("s_barrier_signal -1", "s_nop 0"),
    ("s_sleep 0x8000", "s_nop 0"),
    ("v_nop", "s_nop 0"),
]
OUT_OF_SIGHT = [
    ("global_wb scope:SCOPE_SYS", "s_nop 0"),
    ("global_inv scope:SCOPE_DEV", "global_wb scope:SCOPE_DEV"),
    ("s_dcache_inv", "s_nop 0"),
    ("s_load_b32 s0, s[2:3], 0 scope:SCOPE_SYS", "s_load_b32 s0, s[2:3], 0"),
    (LOAD + " nv", LOAD),
    ("global_atomic_cmpswap_b32 v[2:3], v[4:5], off", "global_atomic_cmpswap_b32 v[2:3], v[6:7], off"),
    ("buffer_store_b32 v0, off, s[4:7], null", "buffer_store_b32 v1, off, s[4:7], null"),
    (
        "ds_add_u32 v2, v1",
        ["ds_load_b32 v7, v2", "s_wait_dscnt 0", "v_add_nc_u32 v7, v7, v1", "ds_store_b32 v2, v7"],
    ),
    ("v_mul_f32 v0, 1.0, v1", "v_mov_b32 v0, v1"),
    (ADD, ["s_dcache_inv", "s_wait_kmcnt 0", ADD]),
    (ADD, ["ds_load_b32 v7, v2", "s_wait_dscnt 0", ADD]),
]


def verdict(old, new):
    return hotswap.verify(*(build(lines(each, USES), vgprs=16, sgprs=16) for each in (old, new)))


@pytest.mark.parametrize(("old", "new"), RIGHT, ids=str)
def test_right_replacement_is_verified(old, new):
    assert verdict(old, new) == hotswap.Verification(sites=1)


@pytest.mark.parametrize(("old", "new"), WRONG, ids=str)
def test_wrong_replacement_fails(old, new):
    assert verdict(old, new).failures


@pytest.mark.parametrize(("old", "new"), OUT_OF_SIGHT, ids=str)
def test_change_that_one_wave_cannot_show_is_not_verified(old, new):
    assert not verdict(old, new).ok


def test_what_cannot_be_run_is_unchecked():
    found = verdict("ds_condxchg32_rtn_b64 v[0:1], v2, v[4:5]", "ds_condxchg32_rtn_b64 v[0:1], v2, v[6:7]")
    assert (len(found.failures), len(found.unchecked), found.sites) == (0, 1, 0)


@pytest.mark.parametrize("placement", ["inline", "trampoline"])
@pytest.mark.parametrize("source", EXAMPLES, ids=["no-sleep", "no-not"])
def test_example_of_the_manual_is_installed_applied_and_verified(tmp_path, source, placement):
    (function,) = re.findall(r"^def (\w+)", source, re.MULTILINE)
    (tmp_path / "my_package.py").write_text(source)
    (info := tmp_path / "my_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-package\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[hotswap.rules]\nexample = my_package:{function}\n")
    original = build(lines("s_sleep 2", ADD, "v_not_b32 v1, v0", USES), vgprs=16)
    (tmp_path / "in.co").write_bytes(original)
    subprocess.run(
        [
            Path(sys.executable).with_name("hotswap"),
            "rewrite",
            "in.co",
            "-o",
            "out.co",
            "--placement",
            placement,
        ],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        check=True,
    )
    assert hotswap.verify(original, (tmp_path / "out.co").read_bytes()) == hotswap.Verification(sites=1)
