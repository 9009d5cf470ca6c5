"""The jumps that placement generates, as words. Addresses and distances count words here.

`s_add_pc_i64` would be the natural far jump, but it faults on A0. All of these leave SCC alone.
"""

from typing import NamedTuple

from hotswap.rewriter.arrays import Flags, Indices

SHORT_REACH = range(-0x8000, 0x8000)  # from the end of the branch
FAR_WORDS, WIDE_FAR_WORDS = 4, 5
FAR_INSTRUCTIONS = 3

# Encodings, with the register and immediate fields left zero
S_BRANCH = 0xBFA00000
S_CALL_I64 = 0xBA000000
S_GET_PC_I64 = 0xBE804700
S_SET_PC_I64 = 0xBE804800
S_ADD_NC_U64_LITERAL = 0xA980FF00
S_ADD_NC_U64_LITERAL64 = 0xA980FE00


class Jump(NamedTuple):
    at: int  # an index into the words that it is to be written to
    words: list[int]


class Borrowed(NamedTuple):
    """The set of SGPRs that jumps use at an instruction."""

    instruction: int
    sgprs: int


def pair_mask(pair: int) -> int:
    return 0b11 << pair


def reaches(source: int, target: int) -> bool:
    return target - source - 1 in SHORT_REACH


def are_short(distances: Indices) -> Flags:
    return (distances >= SHORT_REACH.start) & (distances < SHORT_REACH.stop)


def branch(source: int, target: int) -> list[int]:
    return [S_BRANCH | _simm16(source, target)]


def call(pair: int, source: int, target: int) -> list[int]:
    return [S_CALL_I64 | pair << 16 | _simm16(source, target)]


def add_and_jump(pair: int, distance: int, *, is_wide: bool) -> list[int]:
    """`s_add_nc_u64` and `s_set_pc_i64`. Only a distance of less than 2 GiB forward fits a short literal."""
    low, high = 4 * distance & 0xFFFFFFFF, 4 * distance >> 32 & 0xFFFFFFFF
    if not is_wide and (high or low >> 31):
        raise AssertionError(f"a distance of {distance} words needs a 64-bit literal")
    registers = pair << 16 | pair
    if is_wide:
        return [S_ADD_NC_U64_LITERAL64 | registers, low, high, S_SET_PC_I64 | pair]
    return [S_ADD_NC_U64_LITERAL | registers, low, S_SET_PC_I64 | pair]


def far_jump(pair: int, source: int, target: int, *, is_wide: bool) -> list[int]:
    """`s_get_pc_i64`, then as above."""
    return [S_GET_PC_I64 | pair << 16, *add_and_jump(pair, target - source - 1, is_wide=is_wide)]


def _simm16(source: int, target: int) -> int:
    if not reaches(source, target):
        raise AssertionError(f"a short branch cannot cover {target - source - 1} words")
    return target - source - 1 & 0xFFFF
