"""The checker vouches for the editor, so each of its checks is shown to fail."""

import subprocess
import sys

import pytest
from elf.helpers import (
    NEW_SEGMENT,
    check_elf,
    descriptor_offset,
    edit_everything,
    elf,
    poke,
    problems,
    section,
    with_section,
    with_segment,
    with_symbol,
)

from support import fixture

ORIGINAL = fixture("globals")
GOOD = edit_everything(ORIGINAL, NEW_SEGMENT)
DATA, DESCRIPTOR = section(GOOD, ".data"), descriptor_offset(GOOD, "globals")
LAST_SEGMENT = elf(GOOD).num_segments() - 1

BROKEN = {
    ".data changed": poke(GOOD, DATA["sh_offset"], "B", 1),
    ".rodata changed": poke(GOOD, DESCRIPTOR + 52, "B", 1),
    ".data moved": with_section(GOOD, ".data", address=DATA["sh_addr"] + 8),
    "data symbols changed": with_symbol(GOOD, "bias", value=DATA["sh_addr"] + 4),
    "does not lead to aligned code": poke(GOOD, DESCRIPTOR + 16, "q", 0),
    "PT_PHDR is not": with_segment(GOOD, 0, offset=64),
    "do not ascend": with_segment(GOOD, LAST_SEGMENT, address=0x1000),
    "more bytes than its memory": with_segment(GOOD, LAST_SEGMENT, memory_size=4),
    "modulo its alignment": with_segment(GOOD, LAST_SEGMENT, offset=8),
    "not what its segment loads": with_segment(GOOD, LAST_SEGMENT, offset=0),
    "does not end the file": GOOD + bytes(8),
    "sh_info of .symtab": with_section(GOOD, ".symtab", info=1),
    ".symtab and .dynsym disagree": poke(GOOD, section(GOOD, ".dynsym")["sh_offset"] + 40, "Q", 4),
    "the loader rejects": poke(GOOD, section(GOOD, ".rela.dyn")["sh_offset"] + 8, "I", 4),
    "metadata changed": GOOD.replace(b".sgpr_count\x64", b".sgpr_count\x01"),
    "PT_NOTE and the note sections": with_segment(GOOD, LAST_SEGMENT - 1, file_size=0),
    "LIEF:": with_segment(GOOD, LAST_SEGMENT, file_size=2**30),
    "unreadable": GOOD[:100],
}


@pytest.mark.parametrize("complaint", BROKEN)
def test_damage_is_found(complaint):
    assert complaint in "\n".join(problems(ORIGINAL, BROKEN[complaint]))


@pytest.mark.llvm
def test_a_warning_of_readelf_is_a_problem():
    assert "warning" in next(check_elf.readelf_problems(with_symbol(GOOD, "bias", name=2**20)))


@pytest.mark.llvm
def test_directories_are_compared_file_by_file(tmp_path):
    files = {"in/a.co": ORIGINAL, "in/b.co": ORIGINAL, "in/notes.txt": b"text", "out/a.co": GOOD}
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    command = [sys.executable, check_elf.__file__, "in", "out"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (1, "out/b.co: missing\n1 of 2 objects are sound\n")
