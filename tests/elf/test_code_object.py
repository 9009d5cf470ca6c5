import numpy as np
import pytest
from elf.helpers import (
    descriptor_offset,
    document,
    documents,
    elf,
    kernels,
    poke,
    section,
    symbol,
    with_notes,
    with_symbol,
)

from hotswap.elf import CodeObject
from hotswap.errors import BadInput
from support import fixture


def test_sections_are_those_that_pyelftools_reads():
    data = fixture("calls_debug")
    expected = [(s.name, s["sh_addr"], s["sh_offset"], s["sh_size"]) for s in elf(data).iter_sections()]
    assert [(s.name, s.address, s.offset, s.size) for s in CodeObject(data).sections] == expected


def test_segments_are_those_that_pyelftools_reads():
    data = fixture("globals")
    expected = [(s["p_vaddr"], s["p_offset"], s["p_filesz"], s["p_memsz"]) for s in elf(data).iter_segments()]
    assert [(s.address, s.offset, s.file_size, s.memory_size) for s in CodeObject(data).segments] == expected


def test_an_absent_section_is_none():
    assert CodeObject(fixture("handwritten")).section(".note") is None


def test_only_machine_0xeb_is_strict():
    assert not CodeObject(kernels()).strict
    assert CodeObject(poke(kernels(), 48, "B", 0xEB)).strict


def test_words_are_a_read_only_view_of_the_section():
    obj = CodeObject(fixture("calls"))
    words = obj.words(obj.section(".text"))
    assert words.dtype == np.uint32
    assert words.tobytes() == section(obj.data, ".text").data()
    assert not words.flags.writeable


def test_read_gives_data_and_then_the_zeros_of_bss():
    data = kernels(data=b"12345678", bss=8)
    assert CodeObject(data).read(symbol(data, "data")["st_value"] + 6, 4) == b"78\0\0"


def test_read_outside_the_image_is_bad_input():
    data = kernels(bss=8)
    with pytest.raises(BadInput, match="outside the loaded image"):
        CodeObject(data).read(symbol(data, "bss")["st_value"], 9)


def test_functions_are_listed_once_in_address_order():
    data = fixture("calls")
    functions, names = CodeObject(data).functions, ["sum", "difference", "nested", "direct", "indirect"]
    assert [functions.name(row) for row in range(len(functions))] == names
    assert functions.addresses.tolist() == [symbol(data, name)["st_value"] for name in names]
    assert functions.sizes.tolist() == [symbol(data, name)["st_size"] for name in names]
    assert functions.exported.tolist() == [False, False, False, True, True]


def test_a_stripped_object_keeps_its_exported_functions_and_kernels():
    obj = CodeObject(fixture("calls_stripped"))
    assert [obj.functions.name(row) for row in range(len(obj.functions))] == ["direct", "indirect"]
    assert obj.kernels.entries.tolist() == obj.functions.addresses.tolist()


def test_a_kernel_entry_without_a_function_symbol_is_a_function():
    data = with_symbol(kernels(2), "k1", info=0x10)
    functions = CodeObject(data).functions
    assert (functions.addresses[1], functions.sizes[1]) == (symbol(data, "k1")["st_value"], 0)
    assert functions.name(1) == "k1"


def test_a_size_0_kernel_without_metadata_has_unknown_counts():
    obj = CodeObject(fixture("handwritten"))
    assert obj.functions.sizes.tolist() == [0]
    assert obj.kernels.metadata(0) is None
    assert (obj.kernels.sgpr_counts[0], obj.kernels.vgpr_counts[0]) == (-1, -1)
    assert obj.kernels.max_workgroup_sizes[0] == 1024


def test_an_object_with_only_data_has_no_code():
    obj = CodeObject(fixture("data_only"))
    assert (obj.code_sections, len(obj.functions), len(obj.kernels)) == ((), 0, 0)
    assert obj.data_in_code.shape == (0, 2)


def test_a_data_symbol_in_text_is_data_in_code():
    data = with_symbol(kernels(2), "k1", info=0x11)
    start = symbol(data, "k1")["st_value"]
    assert CodeObject(data).data_in_code.tolist() == [[start, start + 8]]


def test_descriptor_fields_are_decoded():
    data = kernels(lds=512, vgprs=40, args=["pointer", 4])
    data = poke(data, descriptor_offset(data, "k0") + 44, "I", 0x7005)
    data = poke(data, descriptor_offset(data, "k0") + 4, "I", 24)
    found = CodeObject(data).kernels
    entry_offset = symbol(data, "k0")["st_value"] - symbol(data, "k0.kd")["st_value"]
    assert found.descriptor(0) == (512, 24, 12, entry_offset, 0x7005, 0xC00F0002, 0x84, 0x408, 0)
    assert found.allocated_vgprs.tolist() == [48]


def test_prefetch_is_counted_in_bytes():
    data = kernels()
    data = poke(data, descriptor_offset(data, "k0") + 44, "I", 0xF00F | 255 << 4)
    assert CodeObject(data).kernels.prefetch_bytes.tolist() == [255 * 128]


def test_metadata_is_the_kernels_whole_entry():
    data = fixture("calls")
    found = CodeObject(data).kernels
    assert [found.metadata(0), found.metadata(1)] == documents(data)[0]["amdhsa.kernels"]


def test_metadata_is_matched_by_symbol_and_not_by_name_or_order():
    first = {".name": "k0", ".symbol": "k1.kd", ".sgpr_count": 11, ".max_flat_workgroup_size": 64}
    second = {".name": "source_name", ".symbol": "k0.kd", ".sgpr_count": 22, ".vgpr_count": 200}
    found = CodeObject(with_notes(document(first, second))).kernels
    assert found.sgpr_counts.tolist() == [22, 11]
    assert found.vgpr_counts.tolist() == [200, -1]
    assert found.max_workgroup_sizes.tolist() == [1024, 64]
    assert [found.index(name) for name in ("k0", "k1", "k1.kd", "source_name")] == [0, 1, 1, 0]


def test_metadata_may_be_spread_over_several_notes():
    notes = [document({".symbol": f"k{number}.kd", ".sgpr_count": 10 + number}) for number in range(2)]
    assert CodeObject(with_notes(*notes)).kernels.sgpr_counts.tolist() == [10, 11]


def test_a_kernel_described_twice_has_the_larger_count():
    notes = [document({".symbol": "k0.kd", ".sgpr_count": count}) for count in (10, 30, 20)]
    assert CodeObject(with_notes(*notes)).kernels.sgpr_counts.tolist() == [30, -1]


def test_an_unknown_kernel_name_is_bad_input():
    with pytest.raises(BadInput, match=r"no kernel named k\\n9"):
        CodeObject(kernels()).kernels.index("k\n9")


def test_relocations_to_functions_are_code_pointers():
    data = fixture("calls")
    obj, table = CodeObject(data), symbol(data, "operations")["st_value"]
    assert obj.relocations["offset"].tolist() == [table, table + 8]
    assert obj.code_pointers.tolist() == [symbol(data, name)["st_value"] for name in ("sum", "difference")]


def test_a_relocation_to_data_is_no_code_pointer():
    obj = CodeObject(fixture("globals"))
    assert obj.relocations["value"].tolist() == [symbol(obj.data, "bias")["st_value"] + 4]
    assert obj.code_pointers.tolist() == []


@pytest.mark.parametrize(("revision", "expected"), [("B0", {"B0"}), ("A0", {"A0"}), (None, set())])
def test_revisions_are_the_marks_present(revision, expected):
    assert CodeObject(kernels(2, revision=revision)).revisions == expected
