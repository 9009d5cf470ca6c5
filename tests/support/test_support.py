"""The test support is an oracle for other tests, so it is itself checked against LLVM and pyelftools."""

import io
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

import support
from support import encodings

PROGRAM = """
.kernel first
    s_get_pc_i64 s[2:3]
here:
    s_add_nc_u64 s[2:3], s[2:3], {bss - here}
loop: s_cbranch_scc1 loop  ; to itself
    s_call_i64 s[30:31], helper
    s_endpgm
.function helper
    s_set_pc_i64 s[30:31]
.kernel second
    s_endpgm
.pointer helper
"""
OPTIONS = {"data": b"abc", "bss": 100, "args": (4, "pointer"), "vgprs": 300, "lds": 64}


def elf(**options):
    return ELFFile(io.BytesIO(support.build(PROGRAM, **OPTIONS, **options)))


def symbols(file, table):
    return {s.name: (s["st_value"], s["st_size"]) for s in file.get_section_by_name(table).iter_symbols()}


def test_branches_count_words_from_the_next_instruction():
    source = "top: s_branch end\n.rept 2\ns_nop 0\n.endr\nend: s_branch top"
    assert support.words(source) == support.words("s_branch 2\ns_nop 0\ns_nop 0\ns_branch -4")


def test_branch_out_of_reach_is_an_error():
    with pytest.raises(ValueError, match="out of reach"):
        support.words("s_branch end\n.rept 32768\ns_nop 0\n.endr\nend:")


def test_expression_is_as_wide_as_its_operand():
    source = "a: s_add_nc_u64 s[0:1], s[0:1], {a - b}\nb: s_mov_b32 s0, {a - b}"
    words = support.words(source)
    assert (words[1:3], words[4:]) == ([0xFFFFFFF4, 0xFFFFFFFF], [0xFFFFFFF4])


def test_symbols_cover_their_functions():
    found, at = symbols(elf(), ".symtab"), support.addresses(PROGRAM, **OPTIONS)["first"]
    assert [found[name] for name in ("first", "helper", "second")] == [(at, 28), (at + 28, 4), (at + 256, 4)]


def test_stripped_object_keeps_only_exported_symbols():
    file = elf(strip=True, sized=False)
    assert file.get_section_by_name(".symtab") is None
    assert set(symbols(file, ".dynsym")) == {"", "first", "first.kd", "second", "second.kd", "data", "bss"}
    assert symbols(file, ".dynsym")["first"][1] == 0


def test_pointer_is_a_relocated_slot_after_the_data():
    addresses = support.addresses(PROGRAM, **OPTIONS)
    (relocation,) = elf().get_section_by_name(".rela.dyn").iter_relocations()
    assert (relocation["r_offset"], relocation["r_addend"]) == (addresses["data"] + 8, addresses["helper"])


@pytest.fixture
def unrecorded(monkeypatch):
    monkeypatch.setattr(encodings, "assembled", {})
    monkeypatch.setattr(encodings, "IN_CI", False)
    return "s_mov_b32 s77, 0x7e57ab1e"


def test_unrecorded_line_skips_without_llvm(unrecorded, monkeypatch):
    monkeypatch.setattr(encodings, "HAVE_LLVM", False)
    with pytest.raises(pytest.skip.Exception, match="no recorded encoding"):
        support.words(unrecorded)


def test_unrecorded_line_is_an_error_in_ci(unrecorded, monkeypatch):
    monkeypatch.setattr(encodings, "IN_CI", True)
    with pytest.raises(LookupError, match="--record-encodings"):
        support.words(unrecorded)


@pytest.mark.llvm
def test_unrecorded_line_is_assembled_and_not_written(unrecorded):
    assert support.words(unrecorded) == [0xBECD00FF, 0x7E57AB1E]
    assert unrecorded not in encodings.RECORD.read_text()


def test_recording_merges_and_sorts(tmp_path):
    encodings.add_to_record(tmp_path / "record", {"b": (1, 2)})
    encodings.add_to_record(tmp_path / "record", {"a": (3,)})
    assert (tmp_path / "record").read_text() == "a = 00000003\nb = 00000001 00000002\n"


@pytest.mark.llvm
def test_llvm_reads_a_built_object(tmp_path):
    path = tmp_path / "built.co"
    path.write_bytes(support.build(PROGRAM, **OPTIONS))
    headers = subprocess.run(["llvm-readelf-22", "-a", path], capture_output=True, text=True, check=True)
    assert headers.stderr == ""
    assert "AMDGPU Metadata:" in headers.stdout
    assert "Invalid" not in headers.stdout
    listing = subprocess.check_output(["llvm-objdump-22", "-D", "-j", ".rodata", path], text=True)
    for directive in ("next_free_vgpr 304", "kernarg_size 16", "user_sgpr_kernarg_segment_ptr 1"):
        assert f".amdhsa_{directive}\n" in listing


@pytest.mark.llvm
def test_every_recorded_encoding_is_what_llvm_makes():
    assert encodings.run_llvm(list(encodings.recorded())) == encodings.recorded()
