"""LLVM's encoding of each instruction that a test uses, recorded so that tests run without LLVM.

Each test module has a file of sorted `text = words` lines in `fixtures/encodings/`. Running a test on a
machine with LLVM adds the lines that are missing; deleting the file first drops those no longer used.
"""

import fcntl
import functools
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
ROOT = TESTS.parent
FIXTURES = ROOT / "fixtures"
RECORDS = FIXTURES / "encodings"
LLVM_MC = "llvm-mc-22"
HAVE_LLVM = shutil.which(LLVM_MC) is not None
IN_CI = os.environ.get("CI") == "true"


def encode(lines):
    """Map each of `lines` to its words."""
    path = _record_of_running_test()
    known = _recorded(path)
    missing = sorted(set(lines) - known.keys())
    if missing and HAVE_LLVM and not IN_CI:
        known.update(run_llvm(missing))
        if path:
            _record(path, known)
    elif missing:
        # A helper that several modules share may have recorded its lines under any one of them.
        for other in record_files():
            known.update(_recorded(other))
        if missing := [line for line in missing if line not in known]:
            raise LookupError(
                f"no recorded encoding for {missing[:5]}: run this test once with {LLVM_MC} installed "
                "and CI unset, then commit fixtures/encodings/"
            )
    return {line: known[line] for line in lines}


def run_llvm(lines):
    """Assemble `lines`, one instruction each, in a single run of LLVM."""
    command = [LLVM_MC, "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx1250", "-show-encoding"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    found = re.findall(r"; encoding: \[([0-9a-fx,]*)\]", done.stdout)
    if done.returncode or len(found) != len(lines):
        raise ValueError(f"LLVM cannot encode every line:\n{done.stderr or done.stdout}")
    codes = (bytes(int(byte, 16) for byte in listed.split(",")) for listed in found)
    return {line: struct.unpack(f"<{len(code) // 4}I", code) for line, code in zip(lines, codes, strict=True)}


def record_files():
    return sorted(RECORDS.glob("*test_*.txt"))


def parse_record(text):
    rows = (line.rpartition(" = ") for line in text.splitlines())
    return {line: tuple(int(word, 16) for word in words.split()) for line, _, words in rows}


def _record_of_running_test():
    """The record file of the outermost test module on the stack; None outside the test suite."""
    module = os.environ.get("PYTEST_CURRENT_TEST", "").partition("::")[0]
    frame = sys._getframe()
    while frame:
        if os.path.basename(frame.f_code.co_filename).startswith("test_"):
            module = frame.f_code.co_filename
        frame = frame.f_back
    return _record_of(module)


@functools.cache
def _record_of(module):
    path = (ROOT / module).resolve()
    if not path.is_relative_to(TESTS):
        return None
    return RECORDS / ".".join(path.relative_to(TESTS).with_suffix(".txt").parts)


@functools.cache
def _recorded(path):
    if not (path and path.exists()):
        return {}
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return parse_record(file.read())


def _record(path, encodings):
    # Tests of one module run in several processes at once, so merge under a lock.
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        merged = parse_record(file.read()) | encodings
        file.truncate(0)
        for line, words in sorted(merged.items()):
            file.write(f"{line} = {' '.join(f'{word:08x}' for word in words)}\n")
