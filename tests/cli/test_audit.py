"""B0 code that no rewrite reaches is named, and fails the command."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import random
import re
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest
import zstandard
from containers.formats import B0, CLEAN, GFX942, ID, alone, bundle, compressed, entries, kpack, unzip, wheel

import hotswap
from hotswap.api.audit import Exclusions
from hotswap.api.trees import sharing, walk
from hotswap.cli import files
from hotswap.containers.search import sieve
from hotswap.containers.search.source import PIECE, Source, magics
from hotswap.options import Options

NOISE = random.Random(0).randbytes(1001)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def mlir(code):
    """As MLIR prints a string attribute."""
    letters = (
        "\\\\" if byte == 92 else chr(byte) if 32 <= byte < 127 and byte != 34 else f"\\{byte:02X}"
        for byte in code
    )
    return f'gpu.binary @kernels [#gpu.object<#rocdl.target, bin = "{"".join(letters)}">]'.encode()


def flydsl(code, protocol=4):
    return pickle.dumps({"trap": Trap(), "ir": zlib.compress(mlir(code))}, protocol)


def tarred(data):
    output, info = io.BytesIO(), tarfile.TarInfo("member")
    info.size = len(data)
    with tarfile.open(fileobj=output, mode="w") as archive:
        archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def zipapp(code):
    """Its offsets count from the start of the file, not of the archive."""
    output = io.BytesIO()
    output.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.co", code)
    return output.getvalue()


SCRIPT = b'#!/bin/sh\ntail -n +4 "$0" | tar x\nexit\n'
MERE_MAGICS = b"\x28\xb5\x2f\xfd\0\0\0\1\0BZh91AY&SY" + NOISE


def conda_installer(code):
    package = wheel({"pkg.tar.zst": zstandard.compress(tarred(code))}, zipfile.ZIP_STORED)
    return SCRIPT + MERE_MAGICS + gzip.compress(NOISE) + NOISE + tarred(package)


HIDING_PLACES = {
    "makeself": lambda code: SCRIPT + gzip.compress(tarred(code)),
    "xz installer": lambda code: SCRIPT + lzma.compress(tarred(code), preset=0) + NOISE,
    "bzip2 installer": lambda code: SCRIPT + bz2.compress(tarred(code)),
    "conda installer": conda_installer,
    "nested installer": lambda code: gzip.compress(tarred(SCRIPT + gzip.compress(tarred(code)))),
    "lzma": lambda code: lzma.compress(code, lzma.FORMAT_ALONE, preset=0),
    "lzma member": lambda code: wheel({"a.lzma": lzma.compress(code, lzma.FORMAT_ALONE, preset=0)}),
    "array": lambda code: NOISE + code + NOISE,
    "bundle": lambda code: NOISE + bundle(entries(code)) + NOISE,
    "compressed bundle": lambda code: NOISE + compressed(bundle(entries(code))) + NOISE,
    "first version": lambda code: NOISE + compressed(bundle(entries(code)), 1, 0) + NOISE,
    "pickle": lambda code: pickle.dumps([Trap(), code]),
    "old pickle": lambda code: pickle.dumps([Trap(), code], 2),
    "flydsl": flydsl,
    "old flydsl": lambda code: flydsl(code, 2),
    "mlir": mlir,
    "member": lambda code: wheel({"cache.pkl": flydsl(code)}),
    "nested member": lambda code: gzip.compress(tarred(flydsl(code))),
    "zip after a program": lambda code: NOISE + wheel({"a.co": code}, zipfile.ZIP_DEFLATED),
    "zipapp": zipapp,
    "nested zipapp": lambda code: gzip.compress(tarred(zipapp(code))),
    "after a container": lambda code: wheel({"a.py": b""}) + code,
    "after another GPU's object": lambda code: GFX942 + code,
}


def tree(**files):
    Path("tree").mkdir()
    for name, data in files.items():
        Path("tree", name).write_bytes(data)


@pytest.mark.parametrize("hide", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_hidden_b0_code_fails_every_command(run, hide):
    tree(hidden=hide(B0))
    for command in (
        "scan --check tree",
        "scan --check tree/hidden",
        "rewrite tree -o out",
        "rewrite tree/hidden -o single --verify",
        "verify tree out",
        "verify tree/hidden out/hidden",
    ):
        status, out, err = run(*command.split())
        assert status == 1, command
        assert all(word in out + err for word in ("hidden", "unsupported", "hotswap exec")), command
        assert run(*command.split(), "--exclude", "hid*").status == 0, command
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("hide", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_hidden_code_that_needs_nothing_is_no_failure(run, hide):
    tree(clean=hide(CLEAN), rewritten=hide(alone(B0)), other=hide(GFX942))
    assert run("scan", "--check", "tree").status == 0
    assert run("rewrite", "tree", "-o", "out", "--verify").status == 0
    assert run("verify", "tree", "out").status == 0


def test_a_mere_magic_is_no_failure(run):
    tree(
        text=b"CCOB __CLANG_OFFLOAD_BUNDLE__ \x7fELF \\7FELF".join([NOISE] * 3),
        header=NOISE + B0[:64] + NOISE,
    )
    assert run("scan", "--check", "tree") == (0, "no gfx1250 code found\n", "")


def test_an_object_that_is_cut_short_is_not_passed():
    assert "cut short" in hotswap.scan(NOISE + B0[:-100]).unsupported[0]


@pytest.mark.parametrize("magic", [b"\x7fELF", b"CCOB"])
@pytest.mark.parametrize("filler", [b"\0", b"L"])
def test_a_magic_is_found_once_wherever_it_lies(magic, filler):
    size = PIECE + 41
    for at in (0, 1, 2, *range(PIECE - 20, size - 3)):
        data = ((filler + b"F") * size)[:at] + magic + filler * (size - at - 4)
        assert list(Source.of(data).find(magics)) == [at]


@pytest.mark.parametrize("size", [100, 5000, 20_000, PIECE + 5000])
def test_the_search_agrees_with_a_regular_expression_on_few_hits_and_many(size):
    words = [b"\x7fELF", b"FELF", b"CCOB", b"EL", b"LF", b"CO", b"OB", b"F", bytes(301)]
    data = b"".join(random.Random(size).choices(words, k=size // 20))[:size]
    expected = [match.start() for match in re.finditer(rb"(?=[\x7fF]ELF|CCOB)", data)]
    assert list(Source.of(data).find(magics)) == expected


def write_mixed_files():
    Path("tree").mkdir()
    contents = {
        "plain": NOISE,
        "stray": NOISE + B0,
        "object": B0,
        "cut": B0[:100],
        "wheel": wheel({"kernel.co": B0}),
        "gzip": gzip.compress(NOISE),
        "program": Path(sys.executable).read_bytes(),
    }
    for name, data in contents.items():
        Path("tree", name).write_bytes(data)
    return [f"tree/{name}" for name in contents]


def die(*_):
    os._exit(1)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("search", "answered"), [(sharing._search, {"plain", "stray", "gzip", "program"}), (die, set())]
)
def test_processes_find_what_one_does_even_if_they_die(run, monkeypatch, search, answered):
    write_mixed_files()
    expected = run("scan", "--check", "--json", "tree")
    monkeypatch.setattr(sharing, "SHARE_BYTES", 1)
    monkeypatch.setattr(sharing, "_search", search)
    monkeypatch.setattr(sharing.threading, "active_count", lambda: 1)
    monkeypatch.setattr(sharing, "cores", lambda: 2)
    assert run("scan", "--check", "--json", "tree") == expected
    entries = walk.walk("tree").entries[1:]
    assert set(sharing.audits("tree/", entries, Options(), Exclusions())) == answered


def test_a_large_named_file_is_streamed_with_the_same_outcome(run, monkeypatch):
    os.symlink("tree/stray", "link")
    paths = [*write_mixed_files(), "link"]
    expected = [run("scan", "--check", "--json", path) for path in paths]
    monkeypatch.setattr(files, "LARGE_BYTES", 0)
    monkeypatch.delattr(files, "read_each")
    assert [run("scan", "--check", "--json", path) for path in paths] == expected


def test_the_rest_of_the_file_is_still_rewritten(run):
    data = wheel({"kernel.co": B0, "table.bin": NOISE + B0})
    Path("in.whl").write_bytes(data)
    assert run("rewrite", "in.whl", "-o", "out.whl", "--verify").status == 1
    assert unzip(Path("out.whl").read_bytes())["kernel.co"] == alone(B0)
    with pytest.raises(hotswap.Unsupported, match=r"table\.bin: offset 0x3e9") as raised:
        hotswap.rewrite(data)
    assert raised.value.data == Path("out.whl").read_bytes() == hotswap.rewrite(data, exclude=["*.bin"]).data
    assert len(hotswap.verify(data, raised.value.data).unsupported) == 1
    assert hotswap.verify(data, raised.value.data, exclude=["*.bin"]).ok


def test_the_twin_of_a_member_is_found_after_its_container():
    with pytest.raises(hotswap.Unsupported):
        hotswap.rewrite(wheel({"kernel.co": B0}) + B0)


def test_members_are_not_taken_for_strays():
    for data in (wheel({"a.co": B0, "b.co": B0}, method=0), kpack({("a", "gfx1250"): B0}, "none")):
        assert hotswap.scan(data).unsupported == ()


def test_an_object_after_an_object_is_found():
    assert hotswap.scan(CLEAN + B0).unsupported[0].startswith(f"offset {len(CLEAN):#x}")


def test_status_in_the_library_and_in_json(run):
    tree(cache=flydsl(B0), kernel=B0)
    assert hotswap.scan_tree("tree")["cache"].needs_rewrite
    assert list(hotswap.scan_tree("tree", exclude=["cache"])) == ["kernel"]
    result = hotswap.rewrite_tree("tree", "out")
    assert [(file.path, file.status) for file in result.failures] == [("cache", "unsupported")]
    assert [each.member for each in hotswap.verify_tree("tree", "out").unsupported] == ["cache"]
    assert json.loads(run("scan", "--json", "tree").out)["objects"][0]["status"] == "unsupported"
    assert json.loads(run("verify", "--json", "tree", "out").out)["unsupported"][0]["member"] == "cache"
    assert json.loads(run("rewrite", "tree", "-o", "out", "--report", "-").out)["summary"]["unsupported"] == 1


@pytest.mark.parametrize(
    ("glob", "status"), [("a", 0), ("a/b/*", 0), ("./tree/a/*", 0), ("*.pkl", 0), ("c", 1)]
)
def test_globs(run, glob, status):
    Path("tree/a/b").mkdir(parents=True)
    Path("tree/a/b/c.pkl").write_bytes(flydsl(B0))
    assert run("scan", "--check", "tree", "--exclude", glob).status == status


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (GFX942, "other GPUs only"),
        (bundle({"hipv4-amdgcn-amd-amdhsa--gfx942": GFX942}), "other GPUs only"),
        (B0[:48] + b"\x5b" + B0[49:], "gfx12-5-generic"),
        (bundle({ID: b"BC\xc0\xde" + NOISE}), "bitcode"),
        (
            CLEAN[:18] + b"\x3e\0" + CLEAN[20:].replace(b".comment\0.symtab", b".rocm_kpack_ref\0"),
            "kpack archive",
        ),
    ],
    ids=["object", "bundle", "generic", "bitcode", "kpack"],
)
def test_other_kinds_of_code_are_named(run, data, words):
    tree(file=data)
    for command in ("scan --check tree", "rewrite tree -o out"):
        status, out, _ = run(*command.split())
        assert (status, words in out) == (0, True)


@pytest.mark.parametrize(
    "pack",
    [tarred, gzip.compress, lambda data: wheel({"a": data}), lambda data: wheel({"a": data}, method=0)],
)
def test_a_large_archive_is_held_in_memory_only_if_it_has_code(monkeypatch, pack):
    monkeypatch.setattr(sieve, "LARGE_BYTES", 0)
    tree(plain=pack(NOISE), kernel=pack(B0), cache=pack(flydsl(B0)), array=pack(NOISE + B0))
    assert not sieve.is_worth_reading(Source.of(pack(NOISE)))
    statuses = {file.path: file.status for file in hotswap.rewrite_tree("tree").files}
    assert statuses == {
        "plain": "other",
        "kernel": "rewritten",
        "cache": "unsupported",
        "array": "unsupported",
    }


def test_a_file_that_shrinks_is_searched_as_far_as_it_goes():
    Path("file").write_bytes(b"CCOB" * 2 + bytes(3 * PIECE))
    with walk.opened("file") as source:
        os.truncate("file", 9)
        assert list(source.find(magics)) == [0, 4]


def test_the_mere_end_of_a_zip_archive_is_no_failure():
    ending = b"PK\6\6" + b"\xff" * 52 + b"PK\6\7" + bytes(16) + b"PK\5\6" + b"\xff" * 18
    tree(data=NOISE + ending)
    assert hotswap.scan_tree("tree") == {}


def test_mere_magics_in_a_script_are_no_failure(run):
    tree(script=SCRIPT + MERE_MAGICS + b"\x1f\x8b\x08", table=b"\x5d\0\0" + NOISE)
    assert run("scan", "--check", "tree").status == 0


def test_a_named_file_says_what_was_searched_or_how_to_list_it(run):
    tree(text=b"words" * 100, pickled=flydsl(B0))
    status, _, err = run("scan", "tree/text")
    assert (status, "a search of all its bytes found no GPU code" in err) == (2, True)
    status, _, err = run("disasm", "tree/pickled")
    assert (status, "hotswap extract" in err) == (2, True)
    assert run("extract", "tree/pickled", "-o", "out").status == 0
    assert run("disasm", "out").status == 0


@pytest.mark.parametrize("wrap", [bytes, lambda code: wheel({"x: y.co": code})], ids=["bare", "member"])
def test_a_kernel_name_may_hold_a_colon(run, wrap):
    Path("named").write_bytes(wrap(Path("in.co").read_bytes().replace(b"two", b"a: ")))
    status, out, _ = run("scan", "named", "--kernel", "a: ")
    assert (status, "2 sites to rewrite in the chosen kernels" in out) == (0, True)
    assert run("scan", "named", "--kernel", "y.co").status == 2
