"""Programs that print the bundles that their wrappers lead to, which is how the HIP runtime finds them."""

import io
import subprocess

import lief
import pytest
import zstandard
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
static volatile char zeros[ZEROS];

int dump(int number) {
    const char *bundle = wrappers[number].bundle;
    uint64_t size = 0, entry[3], count;
    if (!memcmp(bundle, "CCOB", 4)) {
        memcpy(&size, bundle + 8, bundle[4] == 2 ? 4 : 8);
    } else {
        memcpy(&count, bundle + 24, 8);
        for (const char *at = bundle + 32; count--; at += 24 + entry[2]) {
            memcpy(entry, at, 24);
            if (entry[0] + entry[1] > size) size = entry[0] + entry[1];
        }
    }
    fwrite(bundle, 1, size, stdout);
    for (size_t at = 0; at < 1 << 16; at++) if (zeros[at]++) return 1;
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


def tight(code_object):
    """A bundle that no compression can give room to grow."""
    plain = bundle(entries(code_object))
    return compressed(plain, stream=zstandard.compress(plain, 22))


def build(
    directory,
    kind="pie",
    linker="bfd",
    *,
    bundles=None,
    spare=0,
    magic=0x48495046,
    pointer="second",
    zeros=1 << 16,
):
    """The file that holds the bundles. The program is `program`."""
    for name, contents in zip(("first", "second"), bundles or (tight(B0), tight(SECOND)), strict=True):
        (directory / name).write_bytes(contents)
    (directory / "data.s").write_text(DATA.format(spare=spare, magic=magic, pointer=pointer))
    (directory / "library.c").write_text(LIBRARY)
    (directory / "main.c").write_text(MAIN)

    def link(*arguments):
        subprocess.run(
            ["clang-22", "-fPIC", f"-DZEROS={zeros}", f"-fuse-ld={linker}", *arguments],
            cwd=directory,
            check=True,
        )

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


def check_readers(data, capfd):
    for each in elf(data).iter_sections():
        assert each["sh_type"] == "SHT_NOBITS" or len(each.data()) == each["sh_size"]
    capfd.readouterr()
    assert len(lief.ELF.parse(io.BytesIO(data)).sections) == elf(data).num_sections()
    assert capfd.readouterr().err == ""


def stripped(path, *options):
    subprocess.run(["strip", *options, path], check=True)
    return path.read_bytes()


PLAIN = bundle(entries()), bundle(entries(SECOND))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    original = build(tmp_path_factory.mktemp("host")).read_bytes()
    return original, hotswap.rewrite(original).data


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_host_that_grows_runs_and_finds_the_rewritten_objects(kind, linker, tmp_path, capfd):
    path = build(tmp_path, kind, linker)
    original = path.read_bytes()
    assert kind != "relr" or section(original, ".relr.dyn") is not None
    result = hotswap.rewrite(original)
    path.write_bytes(rewritten := result.data)
    assert ["strip" in each for each in result.warnings] == [True]
    check_readers(rewritten, capfd)
    assert elf(rewritten).num_segments() == elf(original).num_segments() + 1
    assert found_by_program(tmp_path) == [entries(alone(B0)), entries(alone(SECOND))]
    assert faults(original, rewritten) == []


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("kind", ["pie", "fixed", "shared"])
def test_bundles_are_compressed_to_fit_and_survive_strip(kind, linker, tmp_path, capfd):
    path = build(tmp_path, kind, linker, bundles=PLAIN)
    original, twin = path.read_bytes(), stripped(path)
    result = hotswap.rewrite(original)
    assert (len(result.data), result.warnings) == (len(original), ())
    assert b"CCOB\2\0\1\0" in section(result.data, ".hip_fatbin").data()
    check_readers(result.data, capfd)
    path.write_bytes(result.data)
    assert faults(original, stripped(path, "--strip-debug")) == []
    assert faults(original, stripped(path)) == faults(twin, path.read_bytes()) == []
    assert found_by_program(tmp_path) == [entries(alone(B0)), entries(alone(SECOND))]


def test_a_compressed_bundle_is_compressed_harder_to_fit(tmp_path):
    members = entries(SECOND) | {
        "hipv4-amdgcn-amd-amdhsa--gfx950": str([n * n for n in range(9000)]).encode()
    }
    path = build(tmp_path, bundles=(tight(B0), compressed(bundle(members))))
    original = path.read_bytes()
    path.write_bytes(rewritten := hotswap.rewrite(original).data)
    assert len(rewritten) == len(original)
    assert found_by_program(tmp_path) == [entries(alone(B0)), members | {ID: alone(SECOND)}]


def test_bundles_without_wrappers_are_compressed_where_they_are(tmp_path):
    path = build(tmp_path, bundles=PLAIN, magic=0)
    path.write_bytes(hotswap.rewrite(path.read_bytes()).data)
    assert found_by_program(tmp_path) == [entries(alone(B0)), entries(alone(SECOND))]


def test_a_large_bss_gets_a_warning_and_no_padding(tmp_path):
    path = build(tmp_path, zeros=300 << 20)
    result = hotswap.rewrite(path.read_bytes())
    assert len(result.data) < 1 << 20
    assert any("old kernels" in each for each in result.warnings)


@pytest.mark.parametrize("first", [PLAIN[0], tight(B0)], ids=["moves", "stays"])
def test_an_unlinked_object_grows_and_links(first, tmp_path, capfd):
    build(tmp_path, bundles=(first, PLAIN[1]))
    subprocess.run(["clang-22", "-c", "data.s"], cwd=tmp_path, check=True)
    original = (tmp_path / "data.o").read_bytes()
    result = hotswap.rewrite(original)
    assert (faults(original, result.data), result.warnings) == ([], ())
    check_readers(result.data, capfd)
    (tmp_path / "data.o").write_bytes(result.data)
    link = ["clang-22", "-DZEROS=65536", "main.c", "library.c", "data.o", "-o", "program"]
    subprocess.run(link, cwd=tmp_path, check=True)
    assert found_by_program(tmp_path) == [entries(alone(B0)), entries(alone(SECOND))]


def test_bundles_are_packed_within_a_section_that_has_room(tmp_path):
    path = build(tmp_path, bundles=PLAIN, spare=32768)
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
    assert tight(B0) in pair[0]
    assert tight(B0) not in pair[1]


def test_a_bundle_without_a_wrapper_is_not_moved(tmp_path):
    with pytest.raises(hotswap.Refused, match="no wrapper"):
        hotswap.rewrite(build(tmp_path, magic=0).read_bytes())


def test_a_wrapper_that_counts_from_another_bundle_is_refused(tmp_path):
    distance = -(-len(tight(B0)) // 4096) * 4096
    pointer = f"second, 0\n.long 0x48495046, 1\n.quad second - {distance}"
    with pytest.raises(hotswap.Refused, match="no wrapper"):
        hotswap.rewrite(build(tmp_path, "shared", pointer=pointer).read_bytes())


@pytest.mark.parametrize(
    ("name", "at"),
    [
        (".text", 5),
        (".rela.dyn", 16),
        (".dynsym", 32),
        (".hipFatBinSegment", 4),
        (".comment", 3),
        (".symtab", -16),
        (".strtab", -2),
    ],
)
def test_verify_finds_a_change_to_a_host_section(pair, name, at):
    found = section(pair[1], name)
    assert faults(pair[0], flipped(pair[1], found["sh_offset"] + at % found["sh_size"]))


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


HIP_SOURCE = r"""
struct dim3 { int x, y, z; };
extern "C" int hipLaunchKernel(void *, dim3, dim3, void **, long, void *);
__attribute__((global)) void kernel() {
#ifdef __AMDGPU__
    __asm__ volatile(".rept 900\nds_load_2addr_b32 v[0:1], v2 offset1:1\n.endr" ::: "v0", "v1", "v2");
#endif
}
"""
HIP_RUNTIME = r"""
#include <stdio.h>
void *__hipRegisterFatBinary(char **wrapper) {
    long *entry = (long *)(wrapper[1] + 32);
    entry = (long *)((char *)(entry + 3) + entry[2]); /* past the host's */
    fwrite(wrapper[1] + entry[0], 1, entry[1], stdout);
    return wrapper;
}
void __hipRegisterFunction() {} void __hipUnregisterFatBinary() {}
void hipLaunchKernel() {} void __hipPopCallConfiguration() {}
int main() {}
"""


def test_an_object_that_clang_compiles_from_hip_grows_and_links(tmp_path):
    def registered():
        subprocess.run(["clang-22", "runtime.c", "kernel.o", "-o", "program"], cwd=tmp_path, check=True)
        return subprocess.check_output(tmp_path / "program")

    (tmp_path / "kernel.hip").write_text(HIP_SOURCE)
    (tmp_path / "runtime.c").write_text(HIP_RUNTIME)
    options = ["--offload-arch=gfx1250", "-nogpuinc", "-nogpulib", "-fhip-new-launch-api", "-fPIC", "-O1"]
    subprocess.run(["clang-22", *options, "-c", "kernel.hip"], cwd=tmp_path, check=True)
    original, image = (tmp_path / "kernel.o").read_bytes(), registered()
    (tmp_path / "kernel.o").write_bytes(rewritten := hotswap.rewrite(original).data)
    assert len(rewritten) > len(original)
    assert registered() == alone(image)
    assert faults(original, rewritten) == []
