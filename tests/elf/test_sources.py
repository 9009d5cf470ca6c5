"""The source line of an address, as llvm-symbolizer gives it."""

import json
import random
import subprocess

import pytest
from elf.helpers import clang

from hotswap.elf import CodeObject
from hotswap.elf.debug.sources import source_lines
from support import FIXTURES, fixture


def every_address(code_object):
    text = code_object.section(".text")
    return range(text.address - 8, text.end + 8, 4)


def assert_as_the_symbolizer(directory, data, *flags):
    (directory / "read.co").write_bytes(data)
    code_object = CodeObject(data)
    addresses = every_address(code_object)
    command = ["llvm-symbolizer-22", "--obj=read.co", "--output-style=JSON", *flags, *map(hex, addresses)]
    answers = json.loads(subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout)
    innermost = zip(addresses, (answer["Symbol"][0] for answer in answers), strict=True)
    expected = {
        address: "{FileName}:{Line}:{Column}".format(**frame).removesuffix(":0")
        for address, frame in innermost
        if frame["Line"]
    }
    assert len(set(expected.values())) > 5
    assert source_lines(code_object, addresses) == expected


@pytest.mark.llvm
@pytest.mark.parametrize("version", [2, 4, 5])
def test_lines_of_two_units_and_a_header(tmp_path, version):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/twice.h").write_text("static int twice(int x) {\n  return x * x + 3;\n}\n")
    other = '#include "twice.h"\nint other(int *p) {\n  return twice(*p) + p[1];\n}'
    sources = [(FIXTURES / "objects/calls.c").read_text(), other]
    data = clang(tmp_path, sources, f"-gdwarf-{version}", "-O2", "-xc", f"-I{tmp_path}/include")
    # Before version 5, a line table does not name the compiler's directory.
    assert_as_the_symbolizer(tmp_path, data, *(["--relativenames"] if version < 5 else []))


def test_an_object_with_no_debug_information_has_no_lines():
    code_object = CodeObject(fixture("calls_stripped"))
    assert source_lines(code_object, every_address(code_object)) == {}


def test_damage_loses_lines_and_never_raises():
    data, generator = fixture("calls_debug"), random.Random(1)
    whole = CodeObject(data)
    table, addresses = whole.section(".debug_line"), every_address(whole)
    counts = set()
    for _ in range(300):
        damaged = bytearray(data)
        reach = generator.choice([min(100, table.size), table.size])  # the header, or anywhere
        for _ in range(generator.randint(1, 3)):
            damaged[table.offset + generator.randrange(reach)] = generator.choice(
                [0, 255, *generator.randbytes(2)]
            )
        counts.add(len(source_lines(CodeObject(damaged), addresses)))
    assert {0, len(source_lines(whole, addresses))} < counts
