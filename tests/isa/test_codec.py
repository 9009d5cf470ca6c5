import re

import pytest

from hotswap import isa
from hotswap.isa import NULL, Constant, Literal, Sgpr, Vgpr, banks, decode, encode, op


def plain(text):
    return re.sub(r"\.[lh]\b", "", " ".join(text.split()))


def test_the_record_covers_every_opcode(recorded):
    assert [decode(words).opcode for words, _, _ in recorded] == isa.OPCODES[1:]


def test_every_opcode_prints_as_llvm_does(recorded):
    ours = [plain(decode(words, mode).text(physical=True)) for words, mode, _ in recorded]
    assert ours == [plain(text) for _, _, text in recorded]


def test_every_opcode_picks_the_halves_that_llvm_does(recorded):
    halved = [(words, found) for words, _, text in recorded if (found := re.findall(r"\.([lh])\b", text))]
    assert len(halved) > 100
    for words, halves in halved:
        assert ["lh"[half] for half in decode(words).halves.values()] == halves


def test_every_opcode_encodes_to_the_words_it_came_from(recorded):
    for words, mode, text in recorded:
        # A sample may have a register number in the field of an operand that is absent.
        instruction = decode(words, mode)
        if not any(spec.sized_by and instruction[spec.name] == NULL for spec in instruction.opcode.operands):
            assert encode(instruction) == words, text


def test_any_words_decode_print_and_round_trip(noise):
    words = noise.tolist()
    for start in range(0, len(words), 2):
        mode = start & 0xFF
        instruction = decode(words[start : start + 5], mode)
        assert str(instruction)
        assert decode(encode(instruction), mode) == instruction


def test_mode_gives_each_role_its_bank():
    instruction = decode([0xCC6B0000, 0x1C024110], mode=0b01_11_10_00)
    assert instruction.operands == (Vgpr(256, 8), Vgpr(16, 8), Vgpr(544, 8), Vgpr(768, 8))


def test_scale_operands_stay_in_bank_0():
    instruction = decode([0xCC350000, 0x0C027B3C, 0xCC336000, 0x02024110], mode=0xFF)
    assert (instruction["scale_src0"], instruction["scale_src1"]) == (Vgpr(60), Vgpr(61))


def test_an_older_scale_prefix_is_part_of_one_instruction():
    instruction = decode([0xCC350000, 0x00020501, 0xCC336000, 0x02024110])
    assert instruction.name == "v_wmma_scale_f32_16x16x128_f8f6f4"
    assert instruction.modifier("scale_src2") == 0
    assert encode(instruction.replace(scale_src2=0x100))[:2] == (0xCC350000, 0x04020501)


def test_a_32x16_body_decodes_whatever_bit_14_is():
    assert decode([0xCC880400, 0x1CA24110]) == decode([0xCC884400, 0x1CA24110])


@pytest.mark.parametrize("words", [(0xD0310000, 0, 0x7C7C0400), (0xD0710001, 0x7C000000, 0x7C7C0400)])
def test_both_tensor_encodings_decode_alike(words):
    assert decode(words) == op.tensor_load_to_lds(Sgpr(0, 4), Sgpr(4, 8))


@pytest.mark.parametrize(
    ("words", "modifiers"),
    [
        ((0xCC818000, 0x1C023108), {"clamp": 1}),
        ((0xCC810100, 0x5C023108), {"neg_hi": 1, "neg_lo": 2}),
        ((0xCC811000, 0x1C023108), {"op_sel": 2}),
        ((0xCC358000, 0x04010080, 0xCC330000, 0x04023108), {"prefix_clamp": 1}),
    ],
)
def test_illegal_wmma_bits_show_as_modifiers(words, modifiers):
    assert decode(words).modifiers == modifiers


def test_a_literal_is_not_a_special_source():
    assert decode([0xBE8001FF, 230])["src0"] == Literal(230)
    assert decode([0xBE8001E6])["src0"] == Constant(230)


def test_an_unknown_opcode_has_the_length_of_its_format():
    assert str(decode([0xEE3FC000, 1, 2, 3])) == ".long 0xee3fc000, 0x00000001, 0x00000002"


def test_a_truncated_instruction_is_one_unknown_word():
    instruction = decode([0xEE05407C, 0])
    assert (instruction.opcode, encode(instruction)) == (isa.UNKNOWN, (0xEE05407C,))


def test_no_words_are_an_error():
    with pytest.raises(ValueError, match="no words"):
        decode([])


def test_banks_names_only_the_roles_in_use():
    assert banks(op.ds_store_b32(Vgpr(300), Vgpr(1000))) == (0b1111, 0b1101)
    assert banks(op.v_mov_b32(Vgpr(512), Sgpr(1))) == (0b11 << 6, 0b10 << 6)


def test_banks_refuses_dual_halves_in_different_banks():
    instruction = op["v_dual_mov_b32 :: v_dual_mov_b32"](Vgpr(0), Vgpr(2), Vgpr(257), Vgpr(3))
    with pytest.raises(ValueError, match="vdstY shares its bank"):
        banks(instruction)
