"""Bytes after an object, files of debug information alone, and the triple in the metadata."""

import subprocess

import pytest
from elf.helpers import documents, elf, poke, with_notes

import hotswap
import support

ORIGINAL = support.fixture("reverse")
SHT_NOBITS = 8
SIGNATURE = b"signed by the vendor"


@pytest.mark.parametrize("placement", ["inline", "trampoline"])
def test_bytes_after_an_object_stay_after_it(placement):
    plain, signed = (hotswap.rewrite(ORIGINAL + end, placement=placement).data for end in (b"", SIGNATURE))
    assert signed == plain + SIGNATURE
    assert hotswap.verify(ORIGINAL + SIGNATURE, signed).ok


@pytest.mark.parametrize(
    ("before", "after", "ok"), [(SIGNATURE, b"", False), (b"", SIGNATURE, False), (bytes(8), b"", True)]
)
def test_only_padding_after_an_object_may_come_or_go(before, after, ok):
    assert hotswap.verify(ORIGINAL + before, hotswap.rewrite(ORIGINAL).data + after).ok == ok


def test_b0_code_after_an_object_is_not_passed_over():
    with pytest.raises(hotswap.Error, match="needs rewriting"):
        hotswap.rewrite(ORIGINAL + ORIGINAL)
    done = hotswap.rewrite(ORIGINAL).data
    assert hotswap.scan(done + ORIGINAL).needs_rewrite
    assert not hotswap.verify(ORIGINAL + ORIGINAL, done + ORIGINAL).ok


@pytest.fixture
def debug_file(tmp_path):
    (tmp_path / "tree").mkdir()
    path, data = tmp_path / "tree" / "k.debug", support.build("s_endpgm")
    subprocess.run(["llvm-objcopy-22", "--only-keep-debug", "-", path], input=data, check=True)
    return path


@pytest.mark.parametrize("target", ["gfx1250", "gfx1250-strict"])
def test_a_debug_only_file_stays_as_it_is_and_fails_no_tree(debug_file, tmp_path, target):
    result = hotswap.rewrite_tree(debug_file.parent, tmp_path / "out", verify=True, target=target)
    assert [file.status for file in result.files] == ["unchanged"]
    assert (tmp_path / "out" / "k.debug").read_bytes() == debug_file.read_bytes()
    assert not hotswap.scan_tree(debug_file.parent)["k.debug"].needs_rewrite
    assert hotswap.verify_tree(debug_file.parent, tmp_path / "out").ok


def test_a_debug_only_file_is_no_rewrite_of_its_object_nor_the_reverse(debug_file):
    whole, debug = support.build("s_endpgm"), debug_file.read_bytes()
    assert not hotswap.verify(whole, debug).ok
    assert not hotswap.verify(debug, whole).ok


def test_code_that_a_segment_still_holds_is_not_taken_for_debug_information():
    data, file = ORIGINAL, elf(ORIGINAL)
    for number, each in enumerate(file.iter_sections()):
        if each["sh_flags"] & 2 and each["sh_type"] != "SHT_NOTE":
            data = poke(data, file["e_shoff"] + 64 * number + 4, "I", SHT_NOBITS)
    with pytest.raises(hotswap.BadInput):
        hotswap.scan(data)
    code = next(n for n, each in enumerate(file.iter_segments()) if each["p_flags"] & 1)
    assert hotswap.scan(poke(data, file["e_phoff"] + 56 * code + 32, "Q", 0)).instructions == 0


def test_the_strict_target_has_the_triple_that_llvm_writes():
    original = with_notes({"amdhsa.target": "amdgpu12.50-amd-amdhsa-unknown-gfx1250"})
    rewritten = hotswap.rewrite(original, target="gfx1250-strict").data
    assert documents(rewritten) == [{"amdhsa.target": "amdgpu12.50s-amd-amdhsa-unknown-gfx1250-strict"}]
    assert hotswap.verify(original, rewritten).ok
    assert not hotswap.verify(original, rewritten.replace(b"12.50s-amd-", b"12.50-amd--")).ok
