"""The note that a rewrite leaves."""

import json
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
from elf.helpers import elf, section

import hotswap
import support
from support.trees import bundle

VERSION = metadata.version("hotswap")
DEFAULTS = "--placement auto --k128 split --target gfx1250 --policy compiler"
ORIGINAL = support.fixture("reverse")


@pytest.fixture
def done():
    Path("done.co").write_bytes(data := hotswap.rewrite(ORIGINAL).data)
    return data


def test_the_note_has_the_version_and_options_and_lies_in_no_segment(done):
    note = section(done, ".hotswap_note")
    assert note.data() == f"hotswap {VERSION} {DEFAULTS}\0".encode()
    assert (note["sh_flags"], note["sh_type"]) == (0, "SHT_PROGBITS")
    assert all(each["p_offset"] + each["p_filesz"] <= note["sh_offset"] for each in elf(done).iter_segments())


def test_an_object_with_nothing_to_rewrite_gets_none():
    original = support.build("s_endpgm")
    assert hotswap.rewrite(original).data == original.replace(b"\xa2B0", b"\xa2A0")


def test_scan_shows_it(run, done):
    Path("both").write_bytes(bundle(done, done))
    assert f"\n  rewritten by hotswap {VERSION} with {DEFAULTS}\n" in run("scan", "done.co").out
    assert f"\n  2 objects rewritten by hotswap {VERSION} with {DEFAULTS}\n" in run("scan", "both").out
    objects = json.loads(run("scan", "--json", "in.co", "done.co", "both").out)["objects"]
    none, one, two = (each["rewritten_by"] for each in objects)
    assert (none, one) == ([], [{"version": VERSION, "options": DEFAULTS, "member": ""}])
    assert len({entry["member"] for entry in two}) == 2


def test_nothing_depends_on_it(done):
    command = ["llvm-objcopy-22", "--remove-section", ".hotswap_note", "-", "-"]
    stripped = subprocess.run(command, input=done, capture_output=True, check=True).stdout
    text = section(done, ".hotswap_note").data()
    for data in (stripped, done.replace(text, b"\xff" * len(text))):
        assert hotswap.scan(data).rewritten_by == ()
        assert hotswap.rewrite(data).data == data
        assert hotswap.verify(ORIGINAL, data).ok


def test_a_note_on_b0_code_is_not_believed(done):
    Path("note").write_bytes(section(done, ".hotswap_note").data())
    command = ["llvm-objcopy-22", "--add-section", ".hotswap_note=note", "-", "-"]
    forged = subprocess.run(command, input=ORIGINAL, capture_output=True, check=True).stdout
    assert hotswap.scan(forged).rewritten_by
    assert hotswap.rewrite(forged).counts == {"ds-2addr": 4}
    assert not hotswap.verify(ORIGINAL, forged).ok


@pytest.mark.parametrize("name", ["done.co", "bundle", "tree"])
def test_other_options_are_named_and_the_same_are_not(run, done, name):
    Path("bundle").write_bytes(bundle(done))
    Path("tree").mkdir()
    Path("tree/done.co").write_bytes(done)
    assert run("rewrite", name, "--in-place").err == ""
    status, _, err = run("rewrite", name, "--in-place", "--k128", "fused")
    assert status == 0
    assert f"already rewritten by hotswap {VERSION} with --k128 split" in err
    assert "for a rewrite with --k128 fused, start from the original" in err


def test_an_object_that_became_strict_says_so_too():
    strict = hotswap.rewrite(ORIGINAL, target="gfx1250-strict").data
    assert hotswap.rewrite(strict, target="gfx1250-strict").warnings == ()
    assert "with --target gfx1250-strict," in hotswap.rewrite(strict).warnings[0]


@pytest.mark.parametrize("options", [{"enable": ["entry-prologue"]}, {"target": "gfx1250-strict"}])
def test_a_rewrite_that_adds_to_the_first_adds_an_entry(done, options):
    second = hotswap.rewrite(done, **options)
    assert (second.warnings, len(hotswap.scan(second.data).rewritten_by)) == ((), 2)
    assert hotswap.rewrite(second.data, **options).data == second.data
    assert hotswap.verify(done, second.data).ok
