import struct

import pytest

import hotswap
from hotswap.elf import CodeObject
from support import fixture

ORIGINAL = fixture("gemm_fp8_16")
PT_DYNAMIC, PT_NOTE = 2, 4


def program_header(output, kind):
    return output.header.phoff + 56 * [segment.type for segment in output.segments].index(kind)


@pytest.mark.parametrize(
    ("place", "value", "reason"),
    [
        (lambda output: program_header(output, PT_NOTE), 0, "a program header has gone"),
        (lambda output: program_header(output, PT_DYNAMIC), 0, "a program header has gone"),
        (lambda output: output.section(".dynamic").offset + 8, 0xFFFFFFFF, "the dynamic section has changed"),
        (lambda output: output.section(".note").offset, 6, "the owner or the type of a note has changed"),
        (lambda output: output.section(".dynstr").offset + 1, 0x41414141, "has another name"),
    ],
)
def test_damage_to_what_describes_the_file_is_found(place, value, reason):
    damaged = bytearray(hotswap.rewrite(ORIGINAL).data)
    struct.pack_into("<I", damaged, place(CodeObject(damaged)), value)
    assert any(reason in failure.reason for failure in hotswap.verify(ORIGINAL, bytes(damaged)).failures)


@pytest.mark.parametrize("pair", [("in.co", ORIGINAL), (ORIGINAL, None)], ids=["path", "none"])
def test_anything_but_bytes_is_bad_input(pair):
    with pytest.raises(hotswap.BadInput, match="as bytes"):
        hotswap.verify(*pair)
