"""Builds the large code objects that the benchmarks need, with clang-22."""

import itertools
import re
import struct
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgpack

from hotswap.elf import CodeObject

CLANG = ["clang-22", "-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1250", "-nostdlib"]
S_GET_PC = re.compile(rb"\x00\x47[\x80-\xff]\xbe")
MODE_WRITE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1"


def assemble(lines: Iterable[str], output: Path) -> Path:
    source = output.with_suffix(".s")
    source.write_text("\n".join(lines) + "\n")
    subprocess.run([*CLANG, source, "-o", output], check=True)
    source.unlink()
    return output


def function(name: str, body: Iterable[str], *, alignment: int = 2) -> list[str]:
    head = [".text", f".p2alignl {alignment}, 0", f".type {name},@function", f"{name}:", ".cfi_startproc"]
    return [*head, *body, ".cfi_endproc", f".size {name}, . - {name}"]


def kernel(name: str, body: Iterable[str], descriptor: bytes | None = None, *, vgprs: int = 128) -> list[str]:
    descriptor = descriptor or struct.pack("<48xI4xH6x", vgprs // 16 - 1, 0x400)  # wave32
    before, after = (", ".join(map(str, part)) for part in (descriptor[:16], descriptor[24:]))
    return [
        f".globl {name}, {name}.kd\n.protected {name}, {name}.kd",
        *function(name, body, alignment=8),
        f".rodata\n.p2align 6\n.type {name}.kd,@object\n.size {name}.kd, 64\n{name}.kd:",
        f".byte {before}\n.quad {name}@rel64 + 16\n.byte {after}",
    ]


def sites(count: int) -> Iterator[str]:
    """Two-address DS sites, with a block of other work and a branch around each."""
    for number in range(count):
        first = number % 32 * 2
        yield f"s_cbranch_scc1 1f\nds_load_2addr_b32 v[{first}:{first + 1}], v100 offset1:1"
        yield ".rept 20\nv_add_f32 v70, v71, v72\n.endr\n1:"


def many_kernels(count: int) -> Iterator[str]:
    for number in range(count):
        yield from kernel(f"kernel{number}", [MODE_WRITE, *sites(3), "s_endpgm"])


def many_sites(count: int) -> list[str]:
    return kernel("kernel", [MODE_WRITE, *sites(count), "s_endpgm"])


def many_functions(count: int) -> Iterator[str]:
    call = "s_get_pc_i64 s[0:1]\ns_add_nc_u64 s[0:1], s[0:1], f{}@rel64+4\ns_swap_pc_i64 s[30:31], s[0:1]"
    yield from kernel("kernel", [MODE_WRITE, *map(call.format, range(count)), "s_endpgm"])
    for number in range(count):
        yield from function(f"f{number}", [*sites(1), "s_set_pc_i64 s[30:31]"])


def like_corpus(inputs: list[Path], size: int, note: Path) -> Iterator[str]:
    """About `size` bytes of the corpus's own kernels, with their names and metadata, repeated as needed."""
    entries, total = [], 0
    for copy, path in enumerate(itertools.cycle(inputs)):
        source = CodeObject(path.read_bytes())
        text, kernels = source.code_sections[0], source.kernels
        sizes = dict(zip(source.functions.addresses.tolist(), source.functions.sizes.tolist(), strict=True))
        for row, entry in enumerate(kernels.entries.tolist()):
            name, length = f"{kernels.name(row)}_{copy}_{row}", sizes[entry]
            code = source.read(entry, length)
            # A kernel that refers to data would lose it here.
            if not length or S_GET_PC.search(code):
                continue
            body = [f'.incbin "{path}", {text.offset + entry - text.address}, {length}']
            yield from kernel(name, body, source.read(int(kernels.descriptors[row]), 64))
            entries.append((kernels.metadata(row) or {}) | {".name": name, ".symbol": f"{name}.kd"})
            total += length + 128 + 4 * len(name) + len(msgpack.packb(entries[-1])) + 250
            if total >= size:
                document = msgpack.packb({"amdhsa.kernels": entries, "amdhsa.version": [1, 2]})
                note.write_bytes(struct.pack("<III8s", 7, len(document), 32, b"AMDGPU") + document)
                yield f'.section .note,"a",@note\n.p2align 2\n.incbin "{note}"\n.p2align 2'
                return
