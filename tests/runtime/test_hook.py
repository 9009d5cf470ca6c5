"""What the hook shows to a debugger, to the user and to the program, in the real runtime."""

import hashlib
import io
import mmap
import os
import re
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import hotswap
import support
from support.device import A0, B0
from support.rocr import EXEC

INVALID_CODE_OBJECT = 0x1010
NEEDS_PATCHES = support.fixture("gemm_fp8_16")
REFUSAL = "v_cvt_scale_pk8_f16_fp8 v[4:7], v[0:1], v2 scale_sel:8\ns_endpgm"
REFUSED = support.build(f".kernel zeroth\ns_endpgm\n.kernel another\n{REFUSAL}", strip=True)
DIGEST = hashlib.sha256(REFUSED).hexdigest()[:16]


@pytest.fixture
def program(rocr, cache, tmp_path):
    def program(*arguments, options=(), gpus=(A0,), **variables):
        command = [*EXEC, *options, "--", sys.executable, Path(__file__).with_name("rocr_program.py")]
        environment = rocr.device.environment(*gpus) | {"HOTSWAP_CACHE_DIR": cache} | variables
        done = subprocess.run(
            [*command, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done

    return program


# Readers


def test_object_that_needs_at_most_its_marks_keeps_its_file_name(load_objects, tmp_path):
    two_kernels = ".kernel one\ns_endpgm\n.kernel two\ns_endpgm"
    objects = [support.build(two_kernels, revision=revision) for revision in (None, "A0", "B0")]
    assert [hotswap.rewrite(data).changed for data in objects] == [False, False, True]
    loads, err = load_objects(*objects, hotswap.rewrite(NEEDS_PATCHES).data, NEEDS_PATCHES, reader="file")
    assert [load.uri for load in loads[:4]] == [(tmp_path / f"{index}.co").as_uri() for index in range(4)]
    assert loads[4].uri.startswith("memory://")
    assert err == ""


# Failures


def test_failure_names_the_mapped_file_and_the_first_kernel(program, tmp_path):
    offset = 2 * mmap.PAGESIZE + 64
    (tmp_path / "two words\x1b.so").write_bytes(bytes(offset) + REFUSED)
    done = program("load_mapped", "two words\x1b.so", str(offset))
    assert int(done.stdout) == INVALID_CODE_OBJECT
    identity = f"({len(REFUSED)} bytes, SHA-256 {DIGEST}, first kernel zeroth)"
    assert f"cannot load {tmp_path}/two words?.so at offset {offset} {identity}:\n" in done.stderr
    assert "set HOTSWAP_SAVE_FAILED" in done.stderr


def test_kernel_name_stays_text(load_objects):
    err = load_objects(REFUSED.replace(b"zeroth", b"%n\n\x1b[m")).err
    assert re.search(r"cannot load the object at 0x\w+ \(.*, first kernel %n\?\?\[m\):\n", err)
    assert "\x1b" not in err


def test_failed_objects_are_saved_when_asked(load_objects, tmp_path):
    loads, err = load_objects(REFUSED, REFUSED, support.build("s_endpgm"), HOTSWAP_SAVE_FAILED="saved")
    assert [load.status for load in loads] == [INVALID_CODE_OBJECT, INVALID_CODE_OBJECT, 0]
    assert {path.name: path.read_bytes() for path in tmp_path.glob("saved/*")} == {f"{DIGEST}.co": REFUSED}
    assert f"saved the object as {tmp_path}/saved/{DIGEST}.co\n" in err


def test_failure_to_save_is_reported_with_the_first_failure(load_objects):
    (failed,), err = load_objects(REFUSED, HOTSWAP_SAVE_FAILED="0.co")
    assert failed.status == INVALID_CODE_OBJECT
    assert re.search(r"(?s)v_cvt_scale_pk8_f16_fp8.*cannot save the object as .*: Not a directory", err)


def test_damaged_object_is_named_without_a_kernel(load_objects):
    """Each damaged copy points far outside itself."""
    (table,), (count,) = struct.unpack_from("<Q", REFUSED, 40), struct.unpack_from("<H", REFUSED, 60)
    headers = [table + 64 * index for index in range(count)]
    symbols = next(header for header in headers if REFUSED[header + 4] == 11)  # SHT_DYNSYM
    names = headers[REFUSED[symbols + 40]]
    fields = [40, symbols + 24, symbols + 32, symbols + 40, names + 24, names + 32]
    objects = [REFUSED[:field] + b"\xf0\xff\xff\xff" + REFUSED[field + 4 :] for field in fields]
    loads, err = load_objects(*objects, REFUSED[:64])
    assert [load.status for load in loads] == [INVALID_CODE_OBJECT] * 7
    assert (err.count("cannot load"), err.count("first kernel")) == (7, 0)


# The revision


def test_program_sees_the_true_revision_by_default(program):
    assert program("revisions", gpus=[A0, B0]).stdout.split() == ["0", "1"]


@pytest.mark.parametrize("asker", ["revisions", "revisions_in_a_child"])
def test_report_b0_shows_b0_in_place_of_a0_alone(program, asker):
    assert program(asker, options=["--report-b0"], gpus=[A0, B0, 2]).stdout.split() == ["1", "1", "2"]


def test_report_b0_still_rewrites_for_a0(load_objects):
    on_a0, on_b0 = load_objects(NEEDS_PATCHES, options=["--report-b0"], gpus=[A0, B0]).loads
    original, rewritten = (
        ELFFile(io.BytesIO(data)).get_section_by_name(".text").data()
        for data in (NEEDS_PATCHES, hotswap.rewrite(NEEDS_PATCHES).data)
    )
    assert (rewritten in on_a0.image, original in on_a0.image, original in on_b0.image) == (True, False, True)


# The environment and threads


@pytest.mark.parametrize(("tools", "warnings"), [("other.so", 1), ("{} other.so", 0)])
def test_program_that_drops_the_hook_is_warned(program, tools, warnings):
    assert program("set_tools", tools).stderr.count("took hotswap out of HSA_TOOLS_LIB") == warnings


def test_miss_holds_up_no_other_load(program, load_objects, tmp_path):
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\ngate={shlex.quote(str(tmp_path / "gate"))}\n[ -p "$gate" ] && read line < "$gate"\n'
        f'exec {shlex.quote(sys.executable)} "$@"\n'
    )
    python.chmod(0o700)
    load_objects(NEEDS_PATCHES, HOTSWAP_PYTHON=python)
    (tmp_path / "new.co").write_bytes(support.build("s_endpgm", sgprs=40))
    os.mkfifo(tmp_path / "gate")
    done = program("load_during_a_miss", "new.co", "0.co", HOTSWAP_PYTHON=python, HOTSWAP_TIMEOUT="60")
    assert done.stdout.splitlines() == ["hit 0", "miss 0"]
