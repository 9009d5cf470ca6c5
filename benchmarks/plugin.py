#!/usr/bin/env python3
"""Time `hotswap rewrite` on a host library against only decompressing and recompressing its bundles.

The peer does the bundles that hold gfx1250 code, with the zstd settings of Clang, and writes nothing.
"""

import argparse
import os
import sys
from pathlib import Path

from corpus import best, measure, precompile
from large import peak_bytes

RECOMPRESS = """
import mmap, struct, sys, zstandard
from elftools.elf.elffile import ELFFile
file = open(sys.argv[1], "rb")
fatbin = ELFFile(file).get_section_by_name(".hip_fatbin")
data, start = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), fatbin["sh_offset"]
while (start := data.find(b"CCOB\\3\\0\\1\\0", start, fatbin["sh_offset"] + fatbin["sh_size"])) >= 0:
    total, size = struct.unpack_from("<QQ", data, start + 8)
    bundle = zstandard.decompress(memoryview(data)[start + 32 : start + total], size)
    if b"gfx1250" in bundle[:8192]:
        settings = zstandard.ZstdCompressionParameters.from_level(
            3, enable_ldm=True, window_log=min(size.bit_length(), 27)
        )
        zstandard.ZstdCompressor(compression_params=settings).compress(bundle)
    start += total
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="with version 3 zstd bundles, such as xla_rocm_plugin.so")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    rewrite = [sys.executable, "-m", "hotswap", "rewrite", options.library, "-o", os.devnull, "--jobs"]
    commands = {
        "recompress": [sys.executable, "-c", RECOMPRESS, options.library],
        "one job": [*rewrite, "1"],
        "two jobs": [*rewrite, "2"],
    }
    precompile()
    rounds = [[measure(*each) for each in commands.items()] for _ in range(options.rounds)]
    peer, one, two = times = [best(list(column)) for column in zip(*rounds, strict=True)]
    for name, seconds in zip(commands, times, strict=True):
        print(f"{name:<12}{seconds.wall:>8.2f} s wall{seconds.cpu:>8.2f} s CPU")
    print(f"one job takes {one.wall / peer.wall:.2f} times as long ({one.cpu / peer.cpu:.2f} in CPU time)")
    print(f"a second job makes it {one.wall / two.wall:.2f} times as fast")
    peak, size = peak_bytes(commands["two jobs"]), options.library.stat().st_size
    print(f"the largest process, with two jobs, peaks at {peak:,} bytes, {peak / size:.1f} times the file")


if __name__ == "__main__":
    main()
