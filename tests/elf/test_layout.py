import struct

import pytest
from elf.helpers import (
    GROW,
    NEW_SEGMENT,
    S_CODE_END,
    check_elf,
    clang,
    edit,
    edit_everything,
    elf,
    kernel_field,
    kernels,
    problems,
    section,
    symbol,
)

from hotswap.elf import CodeObject
from support import fixture

OBJECTS = ["calls", "calls_debug", "calls_stripped", "data_only", "gemm_fp8_16", "globals", "handwritten"]
both_rooms = pytest.mark.parametrize("choice", [GROW, NEW_SEGMENT], ids=["grown", "new segment"])


def appended(data, choice, size):
    editor = edit(data)
    editor.append_code(editor.rooms()[choice], [S_CODE_END] * (size // 4))
    return editor.finish()


def end(data, name):
    return section(data, name)["sh_addr"] + section(data, name)["sh_size"]


def test_text_can_grow_without_limit_when_only_dynamic_follows():
    data = fixture("handwritten")
    room = edit(data).rooms()[GROW]
    assert room.address == end(data, ".text")
    assert room.capacity > 2**40


def test_grown_text_pushes_dynamic_and_its_symbol_ahead():
    data = fixture("handwritten")
    output = appended(data, GROW, 100_000)
    assert section(output, ".text").data() == section(data, ".text").data() + b"\0\0\x9f\xbf" * 25_000
    assert symbol(output, "_DYNAMIC")["st_value"] == section(output, ".dynamic")["sh_addr"]
    assert section(output, ".dynamic")["sh_addr"] >= end(output, ".text")
    assert problems(data, output) == []


def test_dynamic_stays_when_the_gap_before_it_is_enough():
    data = fixture("handwritten")
    assert end(appended(data, GROW, 256), ".dynamic") == end(data, ".dynamic")


def test_text_can_grow_up_to_the_globals_which_stay_where_they_are():
    data = fixture("globals")
    output = appended(data, GROW, edit(data).rooms()[GROW].capacity)
    assert end(output, ".text") == section(data, ".data")["sh_addr"]
    for name in ("primes", "bias", "chosen", "history"):
        assert symbol(output, name)["st_value"] == symbol(data, name)["st_value"]
    assert problems(data, output) == []


def test_the_last_room_is_an_aligned_executable_segment_above_bss():
    data = fixture("globals")
    room, output = edit(data).rooms()[NEW_SEGMENT], appended(data, NEW_SEGMENT, 8)
    code, last = section(output, ".text.hotswap"), list(elf(output).iter_segments("PT_LOAD"))[-1]
    assert room.address % 256 == 0
    assert code["sh_addr"] == room.address >= end(data, ".bss")
    assert code.data() == struct.pack("<2I", S_CODE_END, S_CODE_END)
    assert last.section_in_segment(code)
    assert last["p_flags"] == 5


def test_an_object_without_code_has_only_the_last_room():
    assert len(edit(fixture("data_only")).rooms()) == 1


def test_a_second_edit_grows_the_segment_that_the_first_added():
    twice = appended(appended(kernels(bss=4), NEW_SEGMENT, 8), GROW, 100_000)
    assert section(twice, ".text.hotswap")["sh_size"] == 100_008


@both_rooms
@pytest.mark.parametrize("name", OBJECTS)
def test_edited_objects_are_sound(name, choice):
    assert problems(fixture(name), edit_everything(fixture(name), choice)) == []


@both_rooms
@pytest.mark.parametrize("second", [GROW, NEW_SEGMENT])
def test_objects_edited_twice_are_sound(choice, second):
    data = fixture("globals")
    assert problems(data, edit_everything(edit_everything(data, choice), second)) == []


def test_finish_gives_the_same_bytes_each_time():
    editor = edit(kernels(vgprs=8))
    editor.append_code(editor.rooms()[GROW], [S_CODE_END] * 5000)
    editor.add_labels(["label"], [editor.rooms()[GROW].address], [4])
    editor.raise_registers([50], [500])
    assert editor.finish() == editor.finish()


def kernel_source(name, descriptor_section=".rodata", extra=""):
    return f"""
.text
.globl {name}
.protected {name}
.p2align 8
.type {name},@function
{name}:
    s_sleep 1
    s_endpgm
{descriptor_section}
.p2align 6
.amdhsa_kernel {name}
    .amdhsa_next_free_vgpr 8
    .amdhsa_next_free_sgpr 8
    .amdhsa_wavefront_size32 1
.end_amdhsa_kernel
{extra}
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {{.name: {name}, .symbol: {name}.kd, .sgpr_count: 8, .vgpr_count: 8, .kernarg_segment_size: 0,
     .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .kernarg_segment_align: 8,
     .wavefront_size: 32, .max_flat_workgroup_size: 32}}
.end_amdgpu_metadata
"""


POINTER = ".data\n.quad first + 4"
RELRO = '.section .data.rel.ro,"aw"\n.quad first'
LAYOUTS = {
    "two notes": ([kernel_source("first"), kernel_source("second")], []),
    "build id": ([kernel_source("first")], ["-Wl,--build-id"]),
    "static relocations": ([kernel_source("first", extra=POINTER)], ["-Wl,--emit-relocs"]),
    "descriptor in text": ([kernel_source("first", ".text")], []),
    "data beside dynamic": ([kernel_source("first", extra=RELRO)], []),
    "second code section": ([kernel_source("first", extra='.section .more,"ax"\ns_endpgm')], []),
    "code beside constants": ([kernel_source("first")], ["-Wl,--no-rosegment"]),
    "no relro": ([kernel_source("first", extra=POINTER)], ["-Wl,-z,norelro"]),
    "large pages": ([kernel_source("first")], ["-Wl,-z,max-page-size=65536"]),
    "odd code size": ([kernel_source("first", extra=".text\n.byte 1")], []),
}


@pytest.mark.llvm
@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_layouts_of_lld_stay_sound_through_two_edits(layout, tmp_path):
    sources, flags = LAYOUTS[layout]
    data = clang(tmp_path, sources, *flags)
    for choice in (GROW, NEW_SEGMENT):
        once = edit_everything(data, choice)
        assert check_elf.problems(data, once) == []
        assert check_elf.problems(data, edit_everything(once, GROW)) == []
        assert kernel_field(once, ".vgpr_count") == [300] * len(sources)


@pytest.mark.llvm
def test_static_relocations_name_the_same_symbols_after_labels_are_added(tmp_path):
    def named(data):
        relocations = section(data, ".rela.data").iter_relocations()
        return [section(data, ".symtab").get_symbol(entry["r_info_sym"]).name for entry in relocations]

    data = clang(tmp_path, [kernel_source("first", extra=POINTER)], "-Wl,--emit-relocs")
    assert named(edit_everything(data, GROW)) == named(data) == ["first"]


@pytest.mark.llvm
def test_dynamic_does_not_move_when_data_shares_its_segment(tmp_path):
    data = clang(tmp_path, [kernel_source("first", extra=RELRO)])
    assert sum(edit(data).rooms()[GROW]) == section(data, ".data.rel.ro")["sh_addr"]


@pytest.mark.llvm
def test_a_descriptor_in_text_is_data_in_code(tmp_path):
    data = clang(tmp_path, [kernel_source("first", ".text")])
    start = symbol(data, "first.kd")["st_value"]
    assert CodeObject(data).data_in_code.tolist() == [[start, start + 64]]


@pytest.mark.llvm
def test_a_relocation_through_a_symbol_is_a_code_pointer(tmp_path):
    extra = ".text\n.globl callee\n.type callee,@function\ncallee: s_nop 0\ns_endpgm\n.data\n.quad callee + 4"
    data = clang(tmp_path, [kernel_source("first", extra=extra)])
    assert section(data, ".rela.dyn").get_relocation(0)["r_info_sym"] != 0
    assert CodeObject(data).code_pointers.tolist() == [symbol(data, "callee")["st_value"] + 4]
