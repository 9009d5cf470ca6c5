import struct

import msgpack
import numpy as np
import pytest
from elf.helpers import (
    GROW,
    NEW_SEGMENT,
    S_CODE_END,
    S_ENDPGM,
    S_NOP,
    descriptor_offset,
    descriptor_word,
    document,
    edit,
    edit_everything,
    elf,
    kernel_field,
    kernels,
    poke,
    problems,
    section,
    symbol,
    with_notes,
)

from hotswap.elf import CodeObject, Editor, Room
from support import fixture

RSRC3, RSRC1 = 44, 48


def raised(data, sgprs, vgprs):
    editor = edit(data)
    editor.raise_registers(sgprs, vgprs)
    return editor.finish()


def marked(data):
    editor = edit(data)
    editor.mark_a0()
    return editor.finish()


@pytest.mark.parametrize("name", ["calls_debug", "calls_stripped", "data_only", "handwritten"])
def test_no_edits_give_the_same_bytes(name):
    assert edit(fixture(name)).finish() == fixture(name)


def test_write_changes_only_its_words():
    data = fixture("calls")
    text, editor = section(data, ".text"), edit(data)
    editor.write(text["sh_addr"] + 8, [0x11111111, 0xFFFFFFFF])
    assert editor.finish() == poke(data, text["sh_offset"] + 8, "Q", 0xFFFFFFFF11111111)


def test_write_each_changes_one_word_at_each_address():
    data = fixture("calls")
    text, editor = section(data, ".text"), edit(data)
    editor.write_each(text["sh_addr"] + np.array([40, 0]), [1, 2])
    assert editor.finish() == poke(poke(data, text["sh_offset"] + 40, "I", 1), text["sh_offset"], "I", 2)


@pytest.mark.parametrize("distance", [-4, 2, 8])
def test_a_write_outside_the_words_of_the_code_is_an_error(distance):
    data = kernels()
    text = section(data, ".text")
    address = text["sh_addr"] + (text["sh_size"] if distance == 8 else distance)
    with pytest.raises(ValueError, match="code section"):
        edit(data).write(address, [S_NOP])
    with pytest.raises(ValueError, match="code section"):
        edit(data).write_each([address], [S_NOP])


def test_code_is_appended_only_once():
    editor = edit(kernels())
    editor.append_code(editor.rooms()[GROW], [S_CODE_END])
    with pytest.raises(ValueError, match="already"):
        editor.append_code(editor.rooms()[GROW], [S_CODE_END])


def test_code_is_appended_only_in_a_room_that_it_fits():
    editor = edit(kernels(bss=4))
    room = editor.rooms()[GROW]
    with pytest.raises(ValueError, match="no room"):
        editor.append_code(room, [S_CODE_END] * (room.capacity // 4 + 1))
    with pytest.raises(ValueError, match="no room"):
        editor.append_code(Room(room.address + 4, 4), [S_CODE_END])


@pytest.mark.parametrize(("choice", "home"), [(GROW, ".text"), (NEW_SEGMENT, ".text.hotswap")])
def test_a_label_is_a_local_untyped_symbol_of_the_appended_code(choice, home):
    editor = edit(kernels())
    room = editor.rooms()[choice]
    editor.add_labels(["first", "zweité"], [room.address, room.address + 8], [8, 4])
    editor.append_code(room, [S_NOP] * 3)
    output = editor.finish()
    label = list(section(output, ".symtab").iter_symbols())[2]
    assert section(output, ".strtab").data()[label["st_name"] :] == "zweité\0".encode()
    assert (label["st_info"]["bind"], label["st_info"]["type"]) == ("STB_LOCAL", "STT_NOTYPE")
    assert (label["st_value"], label["st_size"]) == (room.address + 8, 4)
    assert label["st_shndx"] == elf(output).get_section_index(home)


def test_many_labels_beside_a_new_segment_leave_every_table_right():
    data, count = fixture("calls"), 20_000
    editor = edit(data)
    room = editor.rooms()[NEW_SEGMENT]
    editor.append_code(room, [S_NOP] * count)
    editor.add_labels([f"label{n}" for n in range(count)], room.address + 4 * np.arange(count), [4] * count)
    output = editor.finish()
    table = section(output, ".symtab")
    assert table["sh_info"] == section(data, ".symtab")["sh_info"] + count
    assert table.get_symbol(table["sh_info"] - 1).name == f"label{count - 1}"
    assert problems(data, output) == []


def test_a_stripped_object_gets_no_symbol_table():
    assert section(edit_everything(fixture("calls_stripped"), GROW), ".symtab") is None


def test_a_label_outside_the_code_is_an_error():
    editor = edit(kernels())
    editor.add_labels(["nowhere"], [2**30], [4])
    with pytest.raises(ValueError, match="label"):
        editor.finish()


@pytest.mark.parametrize(("needed", "blocks"), [(32, 1), (33, 2), (48, 2), (1024, 63)])
def test_vgprs_are_raised_in_both_the_descriptor_and_the_note(needed, blocks):
    output = raised(kernels(2, vgprs=20), [0, 0], [0, needed])
    assert [descriptor_word(output, name, RSRC1) for name in ("k0", "k1")] == [
        0xC00F0001,
        0xC00F0000 | blocks,
    ]
    assert kernel_field(output, ".vgpr_count") == [20, needed]


def test_vgprs_are_raised_without_a_note():
    output = raised(kernels(vgprs=16, metadata=False), [50], [17])
    assert descriptor_word(output, "k0", RSRC1) == 0xC00F0001


def test_sgprs_are_raised_by_one_byte_of_the_note():
    assert raised(kernels(sgprs=10), [106], [0]) == kernels(sgprs=106)


def test_counts_are_never_lowered():
    data = kernels(sgprs=50, vgprs=100)
    assert raised(data, [49], [1]) == data


def test_the_largest_of_several_requests_holds():
    editor = edit(kernels(sgprs=10))
    editor.raise_registers([40], [0])
    editor.raise_registers([20], [0])
    assert kernel_field(editor.finish(), ".sgpr_count") == [40]


def test_more_vgprs_than_a_wave_has_is_an_error():
    with pytest.raises(ValueError, match="1024"):
        raised(kernels(), [0], [1025])


def test_a_count_that_fits_its_encoding_leaves_the_note_in_place():
    assert raised(kernels(vgprs=256), [0], [1000]) == kernels(vgprs=1000)


@pytest.mark.parametrize(("before", "after"), [(127, 128), (255, 256), (8, 1024)])
def test_a_count_with_a_longer_encoding_moves_the_note_and_no_data(before, after):
    data = kernels(5, vgprs=before, data=b"12345678")
    output = raised(data, [0] * 5, [after] * 5)
    assert section(output, ".note").data() == section(kernels(5, vgprs=after), ".note").data()
    assert problems(data, output) == []


def test_a_moved_note_leaves_no_stale_copy():
    assert raised(kernels(5, vgprs=8), [0] * 5, [300] * 5).count(b"amdhsa.kernels") == 1


def test_every_entry_of_a_kernel_is_raised_in_whichever_note_it_is():
    notes = [document({".symbol": f"{name}.kd", ".vgpr_count": 8}) for name in ("k0", "k1", "k0")]
    data = with_notes(*notes)
    output = raised(data, [0, 0], [300, 0])
    assert kernel_field(output, ".vgpr_count") == [300, 8, 300]
    assert problems(data, output) == []


def test_raising_500_kernels_decodes_no_metadata_again(monkeypatch):
    obj, needed = CodeObject(kernels(500, sgprs=8)), 9 + np.arange(500) % 90
    assert obj.kernels.sgpr_counts.tolist() == [8] * 500
    with monkeypatch.context() as patch:
        patch.delattr(msgpack, "Unpacker")
        patch.delattr(msgpack, "unpackb")
        editor = Editor(obj)
        editor.raise_registers(needed, np.zeros(500, int))
        output = editor.finish()
    assert kernel_field(output, ".sgpr_count") == needed.tolist()
    assert len(output) == len(obj.data)


def moved_entry(prefetch_units, appended_bytes):
    data = kernels(2)
    data = poke(data, descriptor_offset(data, "k1") + RSRC3, "I", 0x1000 | prefetch_units << 4)
    editor = edit(data)
    room = editor.rooms()[NEW_SEGMENT]
    editor.append_code(room, [S_ENDPGM] * (appended_bytes // 4))
    editor.set_entries([1], [room.address])
    return editor.finish()


def test_set_entries_points_the_descriptor_at_the_new_code():
    output = moved_entry(0, 256)
    (offset,) = struct.unpack_from("<q", output, descriptor_offset(output, "k1") + 16)
    assert symbol(output, "k1.kd")["st_value"] + offset == section(output, ".text.hotswap")["sh_addr"]
    assert descriptor_word(output, "k0", 16) == descriptor_word(kernels(2), "k0", 16)


@pytest.mark.parametrize(("before", "after"), [(255, 2), (1, 1)])
def test_prefetch_from_a_moved_entry_stays_within_the_code(before, after):
    assert descriptor_word(moved_entry(before, 300), "k1", RSRC3) == 0x1000 | after << 4


def test_an_entry_must_be_aligned_code():
    editor = edit(kernels())
    with pytest.raises(ValueError, match="aligned"):
        editor.set_entries([0], [2**20 + 4])
    editor.set_entries([0], [2**20])
    with pytest.raises(ValueError, match="not within a code section"):
        editor.finish()


def test_mark_a0_changes_the_mark_of_every_kernel():
    assert marked(kernels(3, revision="B0")) == kernels(3, revision="A0")


def test_mark_a0_adds_no_mark():
    assert marked(kernels(revision=None)) == kernels(revision=None)


def test_mark_a0_replaces_a_mark_of_another_length():
    assert kernel_field(marked(kernels(4, revision="B0.1")), ".gfx1250_revision") == ["A0"] * 4


def test_mark_a0_leaves_look_alikes_in_strings_and_arguments():
    def noted(revision):
        decoy = msgpack.packb({".gfx1250_revision": "B0"})
        entry = {".name": decoy, ".args": [{".gfx1250_revision": "B0"}], ".gfx1250_revision": revision}
        return with_notes(document(entry))

    assert marked(noted("B0")) == noted("A0")
