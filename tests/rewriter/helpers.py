"""Runs rewritten code's jumps without hotswap's own decoder, to see what else executes and in what order."""

import io
import struct
from typing import NamedTuple

import msgpack
import pytest
from elftools.elf.elffile import ELFFile

import hotswap
from support import words
from support.trace import assert_verifies

SITE = "ds_load_2addr_b32 v[0:1], v2 offset1:1"
BODY = "ds_load_b32 v0, v2\nds_load_b32 v1, v2 offset:4"
LABEL = "s_cbranch_scc1 0"  # cannot move, and makes the next instruction a branch target
BEYOND_REACH = ".rept 33000\ns_code_end\n.endr"
SHF_EXECINSTR = 4
S_ENDPGM, S_CODE_END, VCC = 0xBFB00000, 0xBF9F0000, 106


class Walk(NamedTuple):
    executed: list  # every word but those of jumps
    addresses: list  # of those words
    jumps: list  # (name, address) of each part of a jump
    pairs: set  # that jumps overwrote


def nops(count):
    return f".rept {count}\nv_nop\n.endr"


def reads_all_but(*spared):
    pairs = [f"s[{first}:{first + 1}]" for first in range(0, 106, 2) if first not in spared]
    return "\n".join(f"s_cmp_eq_u64 {pair}, 0" for pair in pairs + ["vcc"] * (VCC not in spared))


def rewrite(data, **options):
    return hotswap.rewrite(data, placement="trampoline", **options)


def verified(data, **options):
    """Rewrite, and check that the result verifies and that a second rewrite leaves it alone."""
    result = rewrite(data, **options)
    assert_verifies(data, result.data)
    assert rewrite(result.data, **options).data == result.data
    return result


def refusals(data, **options):
    with pytest.raises(hotswap.Refused) as caught:
        rewrite(data, **options)
    return caught.value.sites


def routes(result):
    return [site["placement"] for site in result.report["sites"]]


def elf(data):
    return ELFFile(io.BytesIO(data))


def symbols(data, table=".dynsym"):
    return {symbol.name: symbol for symbol in elf(data).get_section_by_name(table).iter_symbols()}


def metadata(data, key):
    (note,) = elf(data).get_section_by_name(".note").iter_notes()
    return {kernel[".name"]: kernel[key] for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]}


def memory(data):
    """The word at each address of the code sections."""
    return {
        section["sh_addr"] + 4 * index: word
        for section in elf(data).iter_sections()
        if section["sh_flags"] & SHF_EXECINSTR
        for index, (word,) in enumerate(struct.iter_unpack("<I", section.data()))
    }


def with_bss_of(data, size):
    """Enlarge `.bss` in the headers alone, so that gigabytes cost nothing."""
    file, image = elf(data), bytearray(data)
    number = file.get_section_index(".bss")
    row, segment = [(n, s) for n, s in enumerate(file.iter_segments()) if s["p_type"] == "PT_LOAD"][-1]
    struct.pack_into("<Q", image, file["e_shoff"] + 64 * number + 32, size)
    end = file.get_section(number)["sh_addr"] + size
    struct.pack_into("<Q", image, file["e_phoff"] + 56 * row + 40, end - segment["p_vaddr"])
    return bytes(image)


def walk(data, start="kernel"):
    """Go word by word to `s_endpgm`, or to a jump through an unknown pair. No conditional branch is taken."""
    code, values, result = memory(data), {}, Walk([], [], [], set())
    at = symbols(data)[start]["st_value"] if isinstance(start, str) else start
    for _ in range(2 * len(code)):
        word, after = code[at], at + 4
        destination, source = word >> 16 & 0x7F, word & 0xFF
        target = after + 4 * ((word & 0xFFFF ^ 0x8000) - 0x8000)
        if word >> 16 == 0xBFA0:
            name, after = "s_branch", target
        elif word & 0xFF800000 == 0xBA000000:
            name, values[destination], after = "s_call_i64", after, target
        elif word & 0xFF80FFFF == 0xBE804700:
            name, values[destination] = "s_get_pc_i64", after
        elif word & 0xFF80FE00 == 0xA980FE00 and source in values:
            is_wide = not word & 0x100
            assert is_wide or code[after] < 1 << 31, "the sign of a short literal is in doubt"
            literal = code[after] | (code[after + 4] << 32 if is_wide else 0)
            name, values[destination] = "s_add_nc_u64", (values[source] + literal) % (1 << 64)
            after += 8 if is_wide else 4
        elif word >> 8 == 0xBE8048 and source in values:
            name, after = "s_set_pc_i64", values.pop(source)
            result.pairs.add(source)
        else:
            assert word >> 8 != 0xBE804B, "s_add_pc_i64 faults on A0"
            assert word != S_CODE_END, "control reached padding"
            name = ""
            result.executed.append(word)
            result.addresses.append(at)
            if word == S_ENDPGM or word >> 8 == 0xBE8048:
                return result
        if name:
            result.jumps.append((name, at))
        at = after
    raise AssertionError("the code runs in circles")


def same_but_split(original, rewritten, start="kernel"):
    """Assert that the same words run in the same order, with `BODY` for each `SITE`. Returns the new walk."""

    def text(values):
        return "".join(f"{value:08x} " for value in values)

    before, after = walk(original, start), walk(rewritten, start)
    assert text(words(SITE)) in text(before.executed)
    # Compared apart from the assertion, since a difference of such long texts takes minutes to print.
    is_same = text(after.executed) == text(before.executed).replace(text(words(SITE)), text(words(BODY)))
    assert is_same
    return after


def checked(data, start="kernel"):
    """Rewrite, check what runs and that nothing is left to do, and return the result with its walk."""
    result = rewrite(data)
    assert not hotswap.scan(result.data).needs_rewrite
    assert_verifies(data, result.data)
    return result, same_but_split(data, result.data, start)
