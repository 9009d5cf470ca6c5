"""Each program is written twice: as a kernel, and as NumPy over all lanes with explicit masks."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from compiler.helpers import A0, B0, run

from hotswap import compiler

THREADS = 64
CONSTANTS = [0, 1, 2, 3, 7, 16, 65, -1, -17, 1000, 65537, 1103515245, 2**31 - 1, -(2**31)]
KERNEL = """\
from hotswap.compiler import tile
from hotswap.compiler.tile import where, minimum, maximum, int8, uint8, float16, float32, int32
def i32(number): return number
def f32(number): return number
@tile.kernel
def kernel(p: tile.pointer(int32), q: tile.pointer(int8), out: tile.pointer(int32), n: tile.size, m: int):
    tile.launch(waves=2)
    t, shared = tile.thread_id(), tile.lds(int32, 64)
    def cast(value, element): return where(True, value, value).to(element)
"""
NUMPY = {"i32": np.int32, "f32": np.float32, "cast": lambda value, dtype: np.asarray(value).astype(dtype)}
NUMPY |= {
    name: getattr(np, name)
    for name in ["where", "minimum", "maximum", "int8", "uint8", "float16", "float32", "int32"]
}


class Writer:
    def __init__(self, seed):
        self.random, self.kernel, self.numpy = random.Random(seed), [], []

    def integer(self, depth=3):
        pick = self.random.choice
        if not depth or self.random.random() < 0.15:
            return pick([*"abcdtnm", f"cast(i32({pick(CONSTANTS)}), int32)"])
        x, y, constant = self.integer(depth - 1), self.integer(depth - 1), pick(CONSTANTS)
        divisor = pick([3, 7, 8, 1000, -5, 2**31 - 1, "(n + 1)", f"({y} | 1)"])
        real = f"{self.real(x)} {pick('+-*')} {self.real(y)}"
        return pick(
            [
                lambda: f"({x} {pick('+-*&|^')} {y})",
                lambda: f"({x} {pick('+-*&|^')} {constant})",
                lambda: f"({constant} {pick('+-*')} {x})",
                lambda: f"({x} {pick(['//', '%'])} {divisor})",
                lambda: f"({x} {pick(['<<', '>>'])} {pick([1, 5, 31, f'({y} & 31)'])})",
                lambda: f"{pick(['minimum', 'maximum'])}({x}, {y})",
                lambda: f"where({self.mask(depth - 1)}, {x}, {pick([y, f'i32({constant})'])})",
                lambda: f"cast({pick('pq')}[{x} % 40 + {pick(['t', 'n', 3, '(63 - t)'])}], int32)",
                lambda: f"cast(cast({x}, {pick(['int8', 'uint8'])}), int32)",
                lambda: f"cast(cast({real}, {pick(['float16', 'float32'])}), int32)",
            ]
        )()

    def real(self, integer):
        return f"(cast({integer} % 99, float32) * f32({self.random.choice([0.5, -1.0, 0.3, 2.25])}))"

    def mask(self, depth=2):
        pick = self.random.choice
        test = f"({self.integer(depth)} {pick(['<', '<=', '>', '>=', '==', '!='])} {self.integer(depth)})"
        return f"({test} {pick('&|^')} ~{self.mask(depth - 1)})" if depth and pick([0, 1]) else test

    def line(self, indent, kernel, numpy=None):
        self.kernel += ["    " * (indent[0] + 1) + kernel] * bool(kernel)
        self.numpy.append("    " * indent[1] + (numpy or kernel))

    def block(self, indent=(0, 0), active="True", count=5):
        pick, level = self.random.choice, indent[0]
        for _ in range(count):
            kind = pick(
                ["assign", "assign", "store", *["if", "for"] * (level < 3), *["lds"] * (active == "True")]
            )
            name, value = pick("abcd"), self.integer()
            if kind == "assign":
                self.line(indent, f"{name} = {value}", f"{name} = where({active}, {value}, {name})")
            elif kind == "store":
                self.line(indent, f"out[t] ^= {value}", f"out[t] ^= where({active}, {value}, i32(0))")
            elif kind == "lds":
                for text in (
                    f"shared[t] = {value}",
                    "tile.barrier()",
                    f"{name} = shared[{name} & 63]",
                    "tile.barrier()",
                ):
                    self.line(indent, text)
            elif kind == "if":
                mask, inner = self.mask(), (level + 1, indent[1])
                self.line(indent, f"if {mask}:", f"mask{level} = {mask}")
                self.block(inner, f"({active} & mask{level})", 2)
                self.line(indent, "else:", "pass")
                self.block(inner, f"({active} & ~mask{level})", 1)
            else:
                bounds, inner = (
                    pick(["n", "1, n, 2", "n, 0, -2", "m % 3", "0, 5, n + 1"]),
                    (level + 1, indent[1] + 1),
                )
                self.line(indent, f"for i in range({bounds}):")
                self.line(inner, f"{name} += i", f"{name} = where({active}, {name} + i, {name})")
                self.block(inner, active, 2)


def check(seed, path):
    writer = Writer(seed)
    writer.line((0, 0), "a, b, c, d = p[t], t, n, m")
    writer.block()
    for row, name in enumerate("abcd", 1):
        writer.line((0, 0), f"out[t + {row * THREADS}] = {name}")
    path.write_text(KERNEL + "\n".join(writer.kernel) + "\n")
    compiled = compiler.compile(compiler.load(path), (A0, B0)[seed % 2])
    numbers = np.random.default_rng(seed)
    p, q = numbers.integers(-(2**31), 2**31, 128, np.int32), numbers.integers(-128, 128, 128, np.int8)
    n, m, out = seed % 4, int(numbers.integers(-99, 99)), np.zeros(5 * THREADS, np.int32)
    result = run(compiled, [p, q, out, n, m], seed=seed)[2]
    lanes = {"t": np.arange(THREADS, dtype=np.int32), "shared": np.zeros(THREADS, np.int32)}
    arguments = {"p": p, "q": q, "out": out, "n": np.int32(n), "m": np.int32(m)}
    with np.errstate(all="ignore"):
        exec("\n".join(writer.numpy), NUMPY | lanes | arguments | {"tile": SimpleNamespace(barrier=list)})
    assert np.array_equal(result, out), path.read_text()


@pytest.mark.parametrize("seed", range(40))
def test_random_program_equals_numpy(seed, tmp_path):
    check(seed, tmp_path / "kernel.py")
