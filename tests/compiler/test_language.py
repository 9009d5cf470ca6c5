"""A kernel means what the same Python means, run once for each lane."""

import textwrap

import numpy as np
import pytest
from compiler.helpers import run

from hotswap import compiler
from hotswap.compiler import Rejection, tile

HEAD = """\
from __future__ import annotations
from types import SimpleNamespace
from hotswap.compiler import tile
def lane(p, x, n):
{}
@tile.kernel
def kernel(p: tile.pointer(tile.int32), out: tile.pointer(tile.int32), n: int):
    out[tile.lane_id()] = traced_lane(p, p[tile.lane_id()], n)
traced_lane = tile.function(lane)
"""
DATA = np.arange(-20, 44, dtype=np.int32)
PROGRAMS = {
    "boolean operators": "return (x > -5 and not x > 5) or x == 9",
    "operands as results": "return (x or 7) + (x % 3 and n)",
    "chained comparison": "return -3 <= x < n < 9",
    "guarded load": "return p[x * 1000] if 0 <= x * 1000 < 64 else -1",
    "early return": "if x < 0: return -x\nif x > 4:\n  if x > 8: return 1\n  x += 2\nreturn x * x",
    "continue": "for i in range(n):\n  if (x + i) % 2: continue\n  x += i\nreturn x",
    "inner break": "for i in range(n):\n  for j in range(9):\n    if j == 2: break\n    x += i\nreturn x",
    "swap": "y = 1\nfor i in range(n): x, y = y, x + y\nreturn x - y",
    "negative step": "for i in range(n, -3, -2): x = 3 * x + i\nreturn x",
    "run-time step": "for i in range(1, 9, n - 2): x = 3 * x + i\nreturn x",
    "counter afterwards": "i = 50\nfor i in range(n): x += 1\nreturn x + i",
    "carried bound": "m = 1\nfor i in range(n):\n  for j in range(m): x += j\n  m += 2\nreturn x",
    "loop under if": "if x > 0:\n  for i in range(n): x += p[i]\nreturn x",
    "skipped long loop": "if n > 9:\n  for i in range(n + 2**30): x += i\nreturn x",
    "aliased list": "a = [[x, 1]]\nb = a[0]\nfor i in range(n): b[1] += x\nreturn a[0][1]",
    "rows of a list": "a = [[x], [1]]\nfor i in range(n):\n  for b in a: b[0] += i\nreturn a[0][0] * a[1][0]",
    "rebuilt list": "a = [x, 1]\nfor i in range(n): a = [b + i for b in a[::-1]]\nreturn a[0] * 9 + a[1]",
    "dictionary": "d = {'k': 1}\nif x > 0: d['k'] = x\nreturn d['k']",
    "attribute": "s = SimpleNamespace(k=1)\nfor i in range(n):\n  if x > i: s.k += 2\nreturn s.k",
    "closure": "a = [0]\ndef bump(): a[0] += 1\nif x > 0: bump()\nx > 5 and bump()\nreturn a[0]",
    "constants stay constant": "a = [2, x]\nfor i in range(n): a[1] += [5, 6, 7][a[0]]\nreturn a[1]",
    "integer becomes float": "t = 0\nfor i in range(n): t += x * 0.5\nreturn t * 2",
    "reused name": "t = 'text'\nfor i in range(n):\n  t = x + i\n  x += t\nreturn x",
    "signed division": "return 100 // (2 * x + 1) + 1000 * (x % -7) + (x * 9) % (n - 11)",
    "long chain of offsets": "i = x & 1\nfor _ in range(2000): i = i + (n - n)\nreturn p[i]",
    "powers": "q, r = divmod(+x, 3)\nreturn q**3 + r",
}
MISTAKES = {
    "while True: pass  # here": "too-large",
    "for i in range(10**12): x += 1  # here": "too-large",
    "while x > 0: x -= 1  # here": "not-static",
    "for i in range(n):  # here\n  if x > i: break": "not-static",
    "for i in range(x): pass  # here": "divergent-loop",
    "if x > 0:\n  tile.barrier()  # here": "divergent-barrier",
    "if x > 0: y = 1\nreturn y + 1  # here": "unset-variable",
    "y = None\nfor i in range(n):\n  if y is None: x += 1  # here\n  y = x": "unset-variable",
    "y = 'a'\nfor i in range(n):\n  x += y == 'a'  # here\n  y = 'b'": "unset-variable",
    "a = []\nfor i in range(n):\n  if a: x += 1  # here\n  a = [x]": "unset-variable",
    "a = []\nif x > 0: a.append(1)  # here": "not-static",
    "def bump():\n  nonlocal x  # here": "outer-variable",
    "return [1, 2][x]  # here": "not-static",
    "return x // 0  # here": "bad-divisor",
    "return x + 2**40  # here": "bad-type",
    "return p[0.5]  # here": "bad-type",
    "return (x * 0.5) << 1  # here": "bad-type",
    "return missing  # here": "python-error",
}


def written(tmp_path, body):
    path = tmp_path / "kernel.py"
    path.write_text(HEAD.format(textwrap.indent(body, "    ")))
    return path


@pytest.mark.parametrize("name", PROGRAMS)
def test_kernel_agrees_with_python(tmp_path, name):
    path, plain = written(tmp_path, PROGRAMS[name]), {}
    exec(path.read_text().split("@tile")[0], plain)
    compiled = compiler.compile(compiler.load(path))
    for n in (0, 5):
        expected = [plain["lane"](DATA.tolist(), x, n) for x in DATA[:32].tolist()]
        assert run(compiled, [DATA, np.zeros(32, np.int32), n])[1].tolist() == expected


@pytest.mark.parametrize("body", MISTAKES)
def test_mistake_is_reported_at_its_line(tmp_path, body):
    path = written(tmp_path, body)
    with pytest.raises(Rejection) as caught:
        compiler.compile(compiler.load(path))
    assert (caught.value.kind, caught.value.line.file) == (MISTAKES[body], str(path))
    assert path.read_text().splitlines()[caught.value.line.number - 1].endswith("# here")


def test_remainder_of_a_product_that_wraps():
    @tile.kernel
    def kernel(out: tile.pointer(tile.int32), n: tile.size):
        out[tile.lane_id()] = (n + tile.lane_id()) * 1103515245 % 7

    result = run(compiler.compile(kernel), [np.zeros(32, np.int32), 3])[0]
    assert np.array_equal(result, np.arange(3, 35, dtype=np.int32) * np.int32(1103515245) % 7)


def test_pointer_advances_in_a_loop_of_a_local_kernel():
    element = tile.int32

    @tile.kernel
    def kernel(out: "tile.pointer(element)", n: int):
        if tile.lane_id() >= width:
            return
        for i in range(n):
            out[tile.lane_id()] = i + 1
            out += width

    width = 2
    assert run(compiler.compile(kernel), [np.zeros(8, np.int32), 3])[0].tolist() == [1, 1, 2, 2, 3, 3, 0, 0]
