"""The jumps that placement generates, as words. Addresses and distances count words here.

`s_add_pc_i64` would be the natural far jump, but it faults on A0. All of these leave SCC alone.
"""

SHORT_REACH = range(-0x8000, 0x8000)  # from the end of the branch


def reaches(source: int, target: int) -> bool:
    return target - source - 1 in SHORT_REACH


def branch(source: int, target: int) -> list[int]:
    return [0xBFA00000 | _simm16(source, target)]


def call(pair: int, source: int, target: int) -> list[int]:
    return [0xBA000000 | pair << 16 | _simm16(source, target)]


def add_and_jump(pair: int, distance: int, *, is_wide: bool) -> list[int]:
    """`s_add_nc_u64` and `s_set_pc_i64`. Only a distance of less than 2 GiB forward fits a short literal."""
    low, high = 4 * distance & 0xFFFFFFFF, 4 * distance >> 32 & 0xFFFFFFFF
    if not is_wide and (high or low >> 31):
        raise AssertionError(f"a distance of {distance} words needs a 64-bit literal")
    add = [0xA980FE00 | pair << 16 | pair, low, high] if is_wide else [0xA980FF00 | pair << 16 | pair, low]
    return [*add, 0xBE804800 | pair]


def far_jump(pair: int, source: int, target: int, *, is_wide: bool) -> list[int]:
    """`s_get_pc_i64`, then as above: 4 words, or 5 when wide."""
    return [0xBE804700 | pair << 16, *add_and_jump(pair, target - source - 1, is_wide=is_wide)]


def _simm16(source: int, target: int) -> int:
    if not reaches(source, target):
        raise AssertionError(f"a short branch cannot cover {target - source - 1} words")
    return target - source - 1 & 0xFFFF
