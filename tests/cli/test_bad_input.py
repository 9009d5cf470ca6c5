"""Every command answers bad input with status 2 and one line that gives the cause."""

import struct
from pathlib import Path

import pytest

import support

GOOD = support.build("s_endpgm")


def patched(offset, replacement):
    return GOOD[:offset] + replacement + GOOD[offset + len(replacement) :]


BAD = {
    "empty": (b"", "empty"),
    "not-elf": (b"#!/bin/sh\n" * 20, "ELF"),
    "truncated-header": (GOOD[:40], "truncated"),
    "truncated": (GOOD[: len(GOOD) // 2], "truncated"),
    "32-bit": (patched(4, b"\x01"), "32-bit"),
    "unlinked": (patched(16, b"\x01"), "link"),
    "host": (patched(18, struct.pack("<H", 62)), "x86"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n", "LFS"),
    "table-outside": (patched(40, struct.pack("<Q", 1 << 40)), "section"),
    "metadata": (patched(GOOD.index(b"amdhsa.kernels") - 2, b"\xc1"), "metadata"),
    "other-gpu": (support.fixture("reverse_gfx942"), "gfx942"),
}


@pytest.mark.parametrize("kind", BAD)
def test_rewrite_names_the_cause_and_keeps_the_old_output(run, kind):
    data, cause = BAD[kind]
    Path("bad.co").write_bytes(data)
    Path("out.co").write_bytes(b"old")
    status, out, err = run("rewrite", "bad.co", "-o", "out.co")
    assert (status, out, err.count("\n"), Path("out.co").read_bytes()) == (2, "", 1, b"old")
    assert err.startswith("hotswap: bad.co: ")
    assert cause in err


@pytest.mark.parametrize("command", ["scan {}", "disasm {}", "diff {} in.co", "diff in.co {}"])
@pytest.mark.parametrize(("path", "cause"), [("bad.co", "gfx942"), ("missing.co", "No such file")])
def test_other_commands_name_the_file_and_the_cause(run, command, path, cause):
    Path("bad.co").write_bytes(support.fixture("reverse_gfx942"))
    status, out, err = run(*command.format(path).split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"hotswap: {path}: ")
    assert cause in err


def test_file_name_cannot_forge_a_line(run):
    assert run("scan", "a\nb\x1b").err == "hotswap: a\\nb\\x1b: No such file or directory\n"
