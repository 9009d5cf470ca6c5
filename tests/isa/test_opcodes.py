import re
import subprocess
import sys

import numpy as np
import pytest

from hotswap import isa
from support import ROOT


def matching(pattern):
    return {isa.OPCODE_NAMES[id] for id in np.flatnonzero(isa.opcode_mask(pattern))}


def test_a_base_matches_every_encoding():
    assert matching("v_not_b32") == {"v_not_b32_e32", "v_not_b32_e64", "v_not_b32_dpp", "v_not_b32_e64_dpp"}


def test_a_pattern_must_match_a_whole_name():
    assert matching("ds_load_b6|s_clause") == {"s_clause"}


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("s_mov_b32", "SALU"),
        ("s_nop", "CONTROL"),
        ("s_swap_pc_i64", "CONTROL"),
        ("s_call_i64", "CONTROL"),
        ("s_get_pc_i64", "SALU"),
        ("s_load_b32", "SMEM"),
        ("v_nop", "VALU"),
        ("v_swmmac_f32_16x16x64_f16", "MATRIX"),
        ("ds_load_b32", "DS"),
        ("tensor_load_to_lds", "VMEM"),
    ],
)
def test_units(name, unit):
    opcode = isa.opcode(name)
    assert opcode.unit == isa.UNITS[opcode.id] == isa.Unit[unit]


@pytest.mark.needs("llvm-headers", "clang++-22", "c++")
def test_the_table_is_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/generate_table.py", tmp_path / "table"], check=True)
    assert (tmp_path / "table").read_bytes() == (ROOT / "hotswap/isa/opcodes.txt").read_bytes()


@pytest.mark.needs("llvm-headers", "clang++-22", "c++")
def test_the_codec_agrees_with_llvm_and_the_record_is_current(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "tools/check_codec.py", "--record", tmp_path / "record"], check=True
    )
    assert (tmp_path / "record").read_bytes() == (ROOT / "fixtures/encodings/opcodes.txt").read_bytes()


@pytest.mark.parametrize(
    "pattern",
    [
        "ds_[^2]*",
        r"s_\D*",
        r"s_sleep\s?.*",
        "^s_nop$",
        "(?i)S_NOP",
        r"s_(add)_co_\1?i32",
        r"[sv]_(nop|mov_b\d+)",
        "v_add_f32|s_wait_.*|no_such_name",
        "s_setreg(_imm32)?_b32|v_(mov|swap)rel.*",
        "(s|v_(dual_)?)_?mov_b32.*",
        "(s_(nop|sleep)|v_nop)",
        "s_(n|o)+p",
        "s_(x)??nop",
        "s_slee(p).*(_var)?",
        "s_.(x|)*op",
        "v_dual_mov_b32.*",
    ],
)
def test_a_pattern_is_matched_against_each_name_alone(pattern):
    def matches(name):
        return any(re.fullmatch(pattern, each) for each in (name, re.sub("(_e32|_e64)?(_dpp)?$", "", name)))

    expected = list(map(matches, isa.OPCODE_NAMES))
    assert any(expected)
    assert isa.opcode_mask(pattern).tolist() == expected


def test_a_negated_class_finds_every_ds_opcode_without_a_2():
    assert isa.opcode_mask("ds_[^2]*").sum() == 65
