"""LLVM's encoding of each instruction that a test uses, recorded so that tests run without LLVM.

The record is one file of sorted `text = words` lines. A line that it lacks is assembled if LLVM is installed,
and skips the test if not; in CI it is an error. Only `tools/test --record-encodings` writes the record: it
adds what the run had to assemble. Deleting the file first drops the lines that are no longer used.
"""

import fcntl
import functools
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "fixtures"
RECORD = FIXTURES / "encodings" / "instructions.txt"
LLVM_MC = "llvm-mc-22"
HAVE_LLVM = shutil.which(LLVM_MC) is not None
IN_CI = os.environ.get("CI") == "true"

# What this process asked LLVM for, because the record lacks it.
assembled = {}


def encode(lines):
    """Map each of `lines` to its words."""
    known = recorded()
    if missing := sorted(line for line in set(lines) if line not in known and line not in assembled):
        lack = f"no recorded encoding for {missing[:5]}"
        if IN_CI:
            raise LookupError(f"{lack}: run `tools/test --record-encodings` with CI unset, and commit")
        if not HAVE_LLVM:
            pytest.skip(f"{lack}, and {LLVM_MC} is not installed", allow_module_level=True)
        assembled.update(run_llvm(missing))
    return {line: known.get(line) or assembled[line] for line in lines}


def run_llvm(lines):
    """Assemble `lines`, one instruction each, in a single run of LLVM."""
    command = [LLVM_MC, "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx1250", "-show-encoding"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    found = re.findall(r"; encoding: \[([0-9a-fx,]*)\]", done.stdout)
    if done.returncode or len(found) != len(lines):
        raise ValueError(f"LLVM cannot encode every line:\n{done.stderr or done.stdout}")
    codes = (bytes(int(byte, 16) for byte in listed.split(",")) for listed in found)
    return {line: struct.unpack(f"<{len(code) // 4}I", code) for line, code in zip(lines, codes, strict=True)}


@functools.cache
def recorded():
    return parse_record(RECORD.read_text()) if RECORD.exists() else {}


def parse_record(text):
    rows = (line.rpartition(" = ") for line in text.splitlines())
    return {line: tuple(int(word, 16) for word in words.split()) for line, _, words in rows}


def add_to_record(path, encodings):
    # Each process of a parallel run adds its own, so merge under a lock.
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        merged = parse_record(file.read()) | encodings
        file.truncate(0)
        for line, words in sorted(merged.items()):
            file.write(f"{line} = {' '.join(f'{word:08x}' for word in words)}\n")
