"""Programs that print the bundles that their wrappers lead to, which is how the HIP runtime finds them."""

import io
import subprocess

import pytest
from containers.formats import (
    B0,
    ID,
    SECOND,
    alone,
    bundle,
    compressed,
    entries,
    faults,
    flipped,
    unbundle,
)
from elftools.elf.elffile import ELFFile

import hotswap

pytestmark = pytest.mark.llvm

LIBRARY = r"""
#include <stdint.h>
#include <stdio.h>
#include <string.h>
struct wrapper { uint32_t magic, version; const char *bundle; void *unused; };
extern const volatile struct wrapper wrappers[2];
static volatile char zeros[1 << 16];

int dump(int number) {
    const char *bundle = wrappers[number].bundle;
    uint64_t size = 0, entry[3], count;
    if (!memcmp(bundle, "CCOB", 4)) {
        memcpy(&size, bundle + 8, 8);
    } else {
        memcpy(&count, bundle + 24, 8);
        for (const char *at = bundle + 32; count--; at += 24 + entry[2]) {
            memcpy(entry, at, 24);
            if (entry[0] + entry[1] > size) size = entry[0] + entry[1];
        }
    }
    fwrite(bundle, 1, size, stdout);
    for (size_t at = 0; at < sizeof zeros; at++) if (zeros[at]++) return 1;
    return (uintptr_t)bundle % 4096 != 0;
}
"""
MAIN = "int dump(int); int main(int count, char **words) { return dump(words[1][0] - '0'); }"
DATA = """
.section .hip_fatbin,"a"
.globl second
.p2align 12
first: .incbin "first"
.p2align 12
second: .incbin "second"
.zero {spare}
.section .hipFatBinSegment,"aw"
.globl wrappers
.p2align 3
wrappers:
.long 0x48495046, 1
.quad first, 0
.long {magic}, 1
.quad {pointer}, 0
.section .note.GNU-stack,""
"""
KINDS = {
    "pie": ["-pie"],
    "fixed": ["-no-pie"],
    "static": ["-static"],
    "relr": ["-pie", "-Wl,-z,pack-relative-relocs"],
    "shared": ["-shared"],
}


def build(directory, kind="pie", linker="bfd", *, spare=0, magic=0x48495046, pointer="second"):
    """The file that holds the bundles. The program is `program`."""
    (directory / "first").write_bytes(bundle(entries()))
    (directory / "second").write_bytes(compressed(bundle(entries(SECOND))))
    (directory / "data.s").write_text(DATA.format(spare=spare, magic=magic, pointer=pointer))
    (directory / "library.c").write_text(LIBRARY)
    (directory / "main.c").write_text(MAIN)

    def link(*arguments):
        subprocess.run(["clang-22", "-fPIC", f"-fuse-ld={linker}", *arguments], cwd=directory, check=True)

    if kind != "shared":
        link(*KINDS[kind], "main.c", "library.c", "data.s", "-o", "program")
        return directory / "program"
    link("-shared", "library.c", "data.s", "-o", "libdemo.so")
    link("main.c", "-L.", "-ldemo", "-Wl,-rpath,$ORIGIN", "-o", "program")
    return directory / "libdemo.so"


def found_by_program(directory):
    return [unbundle(subprocess.check_output([directory / "program", number])) for number in "01"]


def elf(data):
    return ELFFile(io.BytesIO(data))


def section(data, name):
    return elf(data).get_section_by_name(name)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    original = build(tmp_path_factory.mktemp("host")).read_bytes()
    return original, hotswap.rewrite(original).data


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_host_that_grows_runs_and_finds_the_rewritten_objects(kind, linker, tmp_path):
    path = build(tmp_path, kind, linker)
    original = path.read_bytes()
    assert kind != "relr" or section(original, ".relr.dyn") is not None
    path.write_bytes(rewritten := hotswap.rewrite(original).data)
    assert elf(rewritten).num_segments() == elf(original).num_segments() + 1
    assert found_by_program(tmp_path) == [entries(alone(B0)), entries(alone(SECOND))]
    assert faults(original, rewritten) == []


def test_bundles_are_packed_within_a_section_that_has_room(tmp_path):
    path = build(tmp_path, spare=16384)
    original = path.read_bytes()
    path.write_bytes(rewritten := hotswap.rewrite(original).data)
    assert len(rewritten) == len(original)
    assert found_by_program(tmp_path) == [entries(alone(B0)), entries(alone(SECOND))]
    assert faults(original, rewritten) == []


def test_a_grown_host_can_be_retargeted(pair, tmp_path):
    strict = hotswap.rewrite(pair[1], target="gfx1250-strict").data
    (tmp_path / "program").write_bytes(strict)
    (tmp_path / "program").chmod(0o755)
    assert [each[f"{ID}-strict"][48] for each in found_by_program(tmp_path)] == [0xEB, 0xEB]
    assert faults(pair[0], strict) == []


def test_a_second_rewrite_changes_nothing(pair):
    assert hotswap.rewrite(pair[1]).data == pair[1]


def test_no_stale_object_is_left(pair):
    assert B0 in pair[0]
    assert B0 not in pair[1]


def test_a_bundle_without_a_wrapper_is_not_moved(tmp_path):
    with pytest.raises(hotswap.Refused, match="no wrapper"):
        hotswap.rewrite(build(tmp_path, magic=0).read_bytes())


def test_a_wrapper_that_counts_from_another_bundle_is_refused(tmp_path):
    distance = -(-len(bundle(entries())) // 4096) * 4096
    pointer = f"second, 0\n.long 0x48495046, 1\n.quad second - {distance}"
    with pytest.raises(hotswap.Refused, match="no wrapper"):
        hotswap.rewrite(build(tmp_path, "shared", pointer=pointer).read_bytes())


@pytest.mark.parametrize(
    ("name", "at"), [(".text", 5), (".rela.dyn", 16), (".dynsym", 32), (".hipFatBinSegment", 4)]
)
def test_verify_finds_a_change_to_a_host_section(pair, name, at):
    assert faults(pair[0], flipped(pair[1], section(pair[1], name)["sh_offset"] + at))


def test_verify_finds_a_changed_entry_point(pair):
    assert faults(pair[0], flipped(pair[1], 24))


def test_verify_finds_changed_permissions(pair):
    file = elf(pair[1])
    code = next(number for number, each in enumerate(file.iter_segments()) if each["p_flags"] == 5)
    assert faults(pair[0], flipped(pair[1], file["e_phoff"] + 56 * code + 4))


def test_verify_finds_a_wrapper_left_behind(pair):
    original, rewritten = pair
    old = section(original, ".rela.dyn")
    start, end = old["sh_offset"], old["sh_offset"] + old["sh_size"]
    assert faults(original, rewritten[:start] + original[start:end] + rewritten[end:])
