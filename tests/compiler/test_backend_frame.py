"""The views of a frame, for a GEMM, against the decoder, LLVM and other readers of ELF."""

import io
import json
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from hotswap.compiler.isel.select import select
from hotswap.compiler.pipeline import lower
from hotswap.compiler.rejection import Rejection
from hotswap.compiler.target import A0, B0
from hotswap.elf import CodeObject
from hotswap.emulator import launch
from hotswap.isa import decode, encode

ROOT = Path(__file__).parents[2]
both_targets = pytest.mark.parametrize("target", [A0, B0], ids=["a0", "b0"])


@cache
def gemm(target, rows=2, columns=2):
    kernel = runpy.run_path(str(ROOT / "fixtures/kernels/gemm_fp8.py"))["gemm_fp8"]
    return lower(select(kernel.bind(target, {"TILES_M": rows, "TILES_N": columns})))


def section(data, name):
    return ELFFile(io.BytesIO(data)).get_section_by_name(name)


@both_targets
def test_a_four_by_four_grid_fits_and_multiplies(target):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 50, 144))
    c, factors = (
        np.zeros((50, 50), np.float32),
        [x.astype(ml_dtypes.float8_e4m3fn).view("u1") for x in (a, b)],
    )
    launch(gemm(target, 4, 4).data, "gemm_fp8", args=[*factors, c, 50, 50, 144], stepping=target.name[-2:])
    np.testing.assert_array_equal(c, a @ b.T)


def test_a_six_by_five_grid_is_refused_with_the_numbers():
    with pytest.raises(
        Rejection, match=r"needs \d+ VGPRs, and the limit is 256; .* of width 8 from .*py:\d+"
    ):
        gemm(B0, 6, 5)


@both_targets
def test_a_rolled_loop_copies_neither_accumulators_nor_loads(target):
    rows = gemm(target).packets()["packets"]
    steps = [row["step"] for row in rows]
    body = rows[steps.index("loop") : steps.index("repeat")]
    assert sum(row["step"].startswith("v_wmma") for row in body if row["step"]) == (8 if target == A0 else 4)
    moves = [row["text"] for row in body if row["mnemonic"] and row["step"] in ("carry", "concat", "slice")]
    assert [text for text in moves if text.startswith("v_")] == []


def test_packets_are_what_the_code_decodes_to():
    frame, offset = gemm(A0), 0
    words = np.frombuffer(section(frame.data, ".text").data(), "<u4").tolist()
    for row in json.loads(json.dumps(frame.packets()))["packets"]:
        assert row["offset"] == offset
        if row["mnemonic"]:
            instruction = decode(words[offset // 4 :][:5])
            offset += 4 * len(encode(instruction))
            assert (row["mnemonic"], row["text"]) == (instruction.name, str(instruction))
            assert row["reason"] or not instruction.name.startswith(("s_wait", "v_nop"))
            if row["step"] == instruction.opcode.base:
                places = {each["location"] for each in row["operands"]} - {None, "null"}
                assert places <= set(str(instruction).replace(",", "").split())
    assert offset == section(frame.data, ".symtab").get_symbol_by_name("gemm_fp8")[0]["st_size"]


def test_both_reports_have_the_peaks_of_the_rows():
    brief, detailed = gemm(A0).report(), json.loads(json.dumps(gemm(A0).report(detailed=True)))
    rows = detailed.pop("rows")
    assert brief == detailed
    for bank, peak in brief["pressure"].items():
        assert 0 < peak == max(row[bank] for row in rows) <= brief["allocated"][bank]


@both_targets
def test_the_report_agrees_with_descriptor_and_metadata(target):
    code_object, allocated = CodeObject(gemm(target).data), gemm(target).report()["allocated"]
    kernels = code_object.kernels
    assert (kernels.vgpr_counts[0], kernels.sgpr_counts[0]) == (allocated["vgpr"], allocated["sgpr"])
    assert 0 <= kernels.allocated_vgprs[0] - allocated["vgpr"] < 16
    assert kernels.descriptor(0).private_segment_size == 0
    assert kernels.metadata(0)[".gfx1250_revision"] == target.name[-2:].upper()


@pytest.mark.parametrize("table", [".hash", ".gnu.hash"])
def test_a_loader_finds_both_symbols_by_hash(table):
    hashes = section(gemm(A0).data, table)
    assert all(hashes.get_symbol(name) for name in ("gemm_fp8", "gemm_fp8.kd"))
    assert hashes.get_symbol("gemm") is None


@pytest.mark.llvm
@both_targets
def test_the_listing_reassembles_to_the_same_code_descriptor_and_metadata(target, tmp_path):
    frame = gemm(target)
    (tmp_path / "k.s").write_text(frame.assembly())
    command = ["clang-22", "-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1250", "k.s", "-o", "k.co"]
    subprocess.run(command, cwd=tmp_path, check=True)
    ours, theirs = (CodeObject(data) for data in (frame.data, (tmp_path / "k.co").read_bytes()))
    assert section(ours.data, ".text").data() == section(theirs.data, ".text").data()
    assert ours.kernels.metadata(0) == theirs.kernels.metadata(0)
    first, second = (each.kernels.descriptor(0)._replace(entry_offset=0) for each in (ours, theirs))
    assert first == second


@pytest.mark.llvm
def test_other_readers_of_elf_accept_the_object(tmp_path):
    path = tmp_path / "k.co"
    path.write_bytes(gemm(A0).data)
    assert (
        subprocess.run([sys.executable, ROOT / "tools/check_elf.py", path, path], check=False).returncode == 0
    )
