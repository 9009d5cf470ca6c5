"""OpenMP programs, with a stand-in for the runtime that prints the images that it is given."""

import struct
import subprocess

import pytest
from containers.formats import B0, GFX942, SECOND, alone, faults, flipped
from containers.test_host import check_readers, section

import hotswap

pytestmark = pytest.mark.llvm

RUNTIME = r"""
#include <stdio.h>
struct image { char *start, *end; void *entries[2]; };
struct descriptor { int count; struct image *images; };
void __tgt_register_lib(struct descriptor *found) {
    for (struct image *each = found->images; each < found->images + found->count; each++)
        fwrite(each->start, 1, each->end - each->start, stdout);
}
void __tgt_unregister_lib(void *found) {}
int __tgt_target_kernel(void) { return 0; }
"""
SOURCE = """
int __kmpc_target_init(void *kernel, void *launch) { return -1; }
void __kmpc_target_deinit(void) {}
int __kmpc_get_hardware_thread_id_in_block(void) { return 0; }
#pragma omp declare target to(__kmpc_target_init, __kmpc_target_deinit)
#pragma omp declare target to(__kmpc_get_hardware_thread_id_in_block)
void add(float *x) {
#pragma omp target map(tofrom: x[0:4])
    {
#ifdef __AMDGPU__
        __asm__ volatile(".rept 200\\nds_load_2addr_b32 v[0:1], v2 offset1:1\\n.endr" ::: "v0", "v1", "v2");
#endif
        x[0] += 1;
    }
}
"""
# The second record encloses its whole binary.
DATA = """
.section .llvm.offloading,"a",@llvm_offloading
.p2align 3
first: .incbin "first"
second: .incbin "second"
end:
.data
.p2align 3
images: .quad first + {start}, first + {end}, 0, 0, second, end, 0, 0
.globl descriptor
descriptor: .quad 2, images
.quad {extra}
.section .note.GNU-stack,""
"""
KINDS = {"pie": ["-pie"], "fixed": ["-no-pie"], "relr": ["-pie", "-Wl,-z,pack-relative-relocs"]}


def binary(images, version):
    """From the layout. `images` maps architectures to objects."""
    item = 8 + 8 * version
    strings_at = 32 + len(images) * (40 + item)
    start = strings_at + 32 * len(images)
    entries = items = strings = body = b""
    for arch, image in images.items():
        entries += struct.pack(
            "<HHIQQQQ", 1, 1, 0, 32 + 40 * len(images) + len(items), 1, start + len(body), len(image)
        )
        at = strings_at + len(strings)
        items += struct.pack("<QQQ", at, at + 5, len(arch))[:item]
        strings += f"arch\0{arch}".encode().ljust(32, b"\0")
        body += image + bytes(-len(image) % 8)
    header = struct.pack(
        "<IIQQQ", 0xAD10FF10, version, start + len(body), 32, 40 if version == 1 else len(images)
    )
    return header + entries + items + strings + body


def clang(directory, *arguments):
    subprocess.run(["clang-22", *arguments], cwd=directory, check=True)


def build(directory, kind="pie", linker="bfd", version=2, extra="0"):
    first = binary({"gfx1250": B0}, version)
    files = {"first": first, "second": binary({"gfx1250": SECOND}, version)}
    files["main.c"] = (
        RUNTIME.encode()
        + b"extern struct descriptor descriptor; int main() { __tgt_register_lib(&descriptor); }"
    )
    files["data.s"] = DATA.format(start=first.index(B0), end=first.index(B0) + len(B0), extra=extra).encode()
    for name, contents in files.items():
        (directory / name).write_bytes(contents)
    clang(directory, *KINDS[kind], f"-fuse-ld={linker}", "main.c", "data.s", "-o", "program")
    return directory / "program"


@pytest.mark.parametrize("kind", ["-shared", "-pie", "-no-pie"])
def test_what_clang_links_registers_the_rewritten_image(kind, tmp_path, capfd):
    (tmp_path / "source.c").write_text(SOURCE)
    (tmp_path / "main.c").write_text(RUNTIME + "int main() {}")
    clang(tmp_path, "-c", "main.c")
    openmp = ["-fopenmp", "--offload-arch=gfx1250", "-nogpulib", "-O1", "-fPIC", "-nodefaultlibs", "source.c"]
    path = tmp_path / ("libdemo.so" if kind == "-shared" else "program")
    if kind == "-shared":
        clang(tmp_path, *openmp, kind, "-lc", "-o", path)
        clang(tmp_path, "main.o", "-Wl,--no-as-needed", path, "-o", "program")
    else:
        clang(tmp_path, *openmp, kind, "main.o", "-lc", "-o", path)
    original, image = path.read_bytes(), subprocess.check_output(tmp_path / "program")
    result = hotswap.rewrite(original)
    path.write_bytes(result.data)
    assert subprocess.check_output(tmp_path / "program") == alone(image)
    assert len(alone(image)) > len(image) + 8
    assert faults(original, result.data) == []
    assert not hotswap.rewrite(result.data).changed
    check_readers(result.data, capfd)
    assert "gfx1250" in subprocess.check_output(
        ["llvm-objdump-22", "--offloading", path], text=True, cwd=tmp_path
    )


@pytest.mark.parametrize(("linker", "version"), [("bfd", 1), ("lld", 2)])
@pytest.mark.parametrize("kind", KINDS)
def test_records_follow_images_and_whole_binaries(kind, linker, version, tmp_path):
    path = build(tmp_path, kind, linker, version)
    original = path.read_bytes()
    result = hotswap.rewrite(original)
    path.write_bytes(result.data)
    assert subprocess.check_output(path) == alone(B0) + binary({"gfx1250": alone(SECOND)}, version)
    assert any("strip" in each for each in result.warnings)
    assert faults(original, result.data) == []
    data = section(original, ".rela.dyn" if kind == "pie" else ".data")
    start, end = data["sh_offset"], data["sh_offset"] + data["sh_size"]
    assert faults(original, result.data[:start] + original[start:end] + result.data[end:])


def test_a_pointer_outside_any_record_is_refused(tmp_path):
    with pytest.raises(hotswap.Refused, match="cannot repoint"):
        hotswap.rewrite(build(tmp_path, extra="second + 8").read_bytes())


def test_the_later_entries_of_a_binary_make_way():
    original = binary({"gfx1250": B0, "gfx942": GFX942}, 2)
    assert hotswap.rewrite(original).data == binary({"gfx1250": alone(B0), "gfx942": GFX942}, 2)


def test_llvm_reads_the_strict_architecture(tmp_path):
    original = binary({"gfx1250": B0}, 1)
    (tmp_path / "binary").write_bytes(strict := hotswap.rewrite(original, target="gfx1250-strict").data)
    assert "gfx1250-strict" in subprocess.check_output(
        ["llvm-objdump-22", "--offloading", "binary"], text=True, cwd=tmp_path
    )
    assert faults(original, strict) == []


def test_llvm_reads_the_strict_triple(tmp_path):
    (tmp_path / "k.o").write_bytes(B0)
    image = "--image=file=k.o,triple=amdgpu12.50-amd-amdhsa,arch=gfx1250,kind=openmp"
    subprocess.run(["llvm-offload-binary-22", image, "-o", "binary"], cwd=tmp_path, check=True)
    original = (tmp_path / "binary").read_bytes()
    (tmp_path / "binary").write_bytes(strict := hotswap.rewrite(original, target="gfx1250-strict").data)
    listing = subprocess.check_output(["llvm-objdump-22", "--offloading", "binary"], text=True, cwd=tmp_path)
    assert "amdgpu12.50s-amd-amdhsa" in listing
    assert faults(original, strict) == []
    assert faults(original, strict.replace(b"12.50s-amd-amdhsa", b"12.50-amd-amdhsa\0"))


@pytest.mark.parametrize(
    ("at", "reason"), [(6, "version"), (12, "cut short"), (44, "strings"), (52, "limit"), (68, "outside")]
)
def test_damage_is_named(at, reason):
    with pytest.raises(hotswap.BadInput, match=reason):
        hotswap.scan(flipped(binary({"gfx1250": B0}, 2), at))
