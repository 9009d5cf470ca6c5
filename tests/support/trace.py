"""The words that run in a kernel, on every path, found without any of hotswap's analyses.

Jumps and calls are followed and left out, so a trace is the same wherever the code was placed. A conditional
branch stays, without its offset. Code is read a word at a time, so no operand word may look like a jump.
"""

import difflib
import io
import struct

import pytest
from elftools.elf.elffile import ELFFile

import hotswap
import support

PLACEMENTS = ("trampoline", "auto")
MOST_DECISIONS = 4  # on one path, which takes a loop round more than once
MOST_WORDS = 2000
S_ENDPGM = 0xBFB00000
PF_X = 1


def lines(*parts):
    """Assembly text from strings and nested lists of them."""
    return "\n".join(part if isinstance(part, str) else lines(*part) for part in parts)


def nops(count):
    return ["v_nop"] * count


def kernel(source):
    return support.build(lines(source, "s_endpgm"), vgprs=1024)


def rewritten(source, **options):
    return hotswap.rewrite(kernel(source), **{"placement": PLACEMENTS[0]} | options)


def assert_rewrites(before, after, *, placements=PLACEMENTS, **options):
    """The rewrite of `before` runs the same words as `after` on every path, and needs no second rewrite."""
    __tracebackhide__ = True
    expected = traces(kernel(after))
    for placement in placements:
        output = rewritten(before, placement=placement, **options).data
        actual = traces(output)
        for path in sorted(expected.keys() | actual.keys()):
            if expected.get(path) != actual.get(path):
                listings = (
                    _listing(found.get(path, ()), lines(before, after)) for found in (expected, actual)
                )
                difference = difflib.unified_diff(*listings, "expected", "actual", n=20, lineterm="")
                pytest.fail(lines(f"{placement} placement, branches taken: {path}", difference))
        again = hotswap.rewrite(output, placement=placement, **options).data
        assert again == output, "a second rewrite changed the object"
        if options.get("disable"):  # only with every rule on is the output meant to be fit for A0
            output = rewritten(before, placement=placement, **options | {"disable": ()}).data
        assert_verifies(kernel(before), output)


def assert_verifies(original, output):
    __tracebackhide__ = True
    found = hotswap.verify(original, output)
    assert found.ok, lines(map(str, found.failures + found.unchecked))


def assert_kept(source, **options):
    __tracebackhide__ = True
    assert_rewrites(source, source, **options)


def assert_refused(source, rule, reason, **options):
    """One site is refused, by that rule, in words that include `reason`."""
    with pytest.raises(hotswap.Refused) as refused:
        rewritten(source, **options)
    (site,) = refused.value.sites
    assert site.rule == rule and reason in site.reason, str(site)


def traces(image, name="kernel"):
    """The words of each path, by the decisions taken at its conditional branches."""
    memory, entry = _load(image, name)
    found, waiting = {}, [((), entry, [], {})]
    while waiting:
        path, pc, words, pairs = waiting.pop()
        pc = _run(memory, pc, words, pairs)
        if pc is None or len(path) == MOST_DECISIONS:
            found[path] = tuple(words)
        else:
            words.append(memory[pc] & 0xFFFF0000)
            waiting.append(((*path, False), pc + 4, list(words), dict(pairs)))
            waiting.append(((*path, True), _target(pc, memory[pc]), words, pairs))
    return found


def _load(image, name):
    elf, memory = ELFFile(io.BytesIO(image)), {}
    for segment in elf.iter_segments("PT_LOAD"):
        if segment["p_flags"] & PF_X:
            for index, (word,) in enumerate(struct.iter_unpack("<I", segment.data())):
                memory[segment["p_vaddr"] + 4 * index] = word
    descriptor = elf.get_section_by_name(".dynsym").get_symbol_by_name(f"{name}.kd")[0]["st_value"]
    (offset,) = elf.address_offsets(descriptor)
    return memory, descriptor + struct.unpack_from("<q", image, offset + 16)[0]


def _target(pc, word):
    return pc + 4 + 4 * ((word & 0xFFFF ^ 0x8000) - 0x8000)


def _run(memory, pc, words, pairs):
    """Run to the address of a conditional branch, or to the end. `pairs` are SGPRs that hold an address."""
    for _ in range(MOST_WORDS):
        assert pc in memory, f"execution left the code at {pc:#x}"
        word = memory[pc]
        destination, source = word >> 16 & 0x7F, word & 0xFF
        if word >> 16 == 0xBFA0:  # s_branch
            pc = _target(pc, word)
        elif 0xBFA1 <= word >> 16 <= 0xBFA6:  # s_cbranch_*
            return pc
        elif word & 0xFF800000 == 0xBA000000:  # s_call_i64
            pairs[destination], pc = pc + 4, _target(pc, word)
        elif word & 0xFF80FFFF == 0xBE804700:  # s_get_pc_i64
            pairs[destination] = pc = pc + 4
        elif word & 0xFF80FE00 == 0xA980FE00 and source in pairs:  # s_add_nc_u64 of a literal
            is_wide = not word & 0x100
            distance = memory[pc + 4] | (memory[pc + 8] << 32 if is_wide else 0)
            pairs[destination], pc = (pairs[source] + distance) % 2**64, pc + 8 + 4 * is_wide
        elif word & 0xFF80FF00 == 0xBE804900 and source in pairs:  # s_swap_pc_i64
            pc, pairs[destination] = pairs[source], pc + 4
        elif word >> 8 == 0xBE8048 and source in pairs:  # s_set_pc_i64
            pc = pairs[source]
        else:
            words.append(word)
            if word == S_ENDPGM or word >> 8 == 0xBE8048:
                return None
            pc += 4
    raise AssertionError(f"the kernel does not end within {MOST_WORDS} words")


def _listing(words, source):
    """The words as the lines of `source` that they encode, and the rest in hexadecimal."""
    names = {}
    for line in source.splitlines():
        try:
            names[tuple(support.words(line))] = line.strip()
        except (LookupError, ValueError, pytest.skip.Exception):
            # It needs a label or a directive from another line. A skip here would hide the failure.
            continue
    listing = []
    while words:
        length = next((length for length in (5, 4, 3, 2) if words[:length] in names), 1)
        listing.append(names.get(words[:length], f".long {words[0]:#010x}"))
        words = words[length:]
    return listing
