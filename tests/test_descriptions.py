import hashlib
import json
import os
import shutil
import venv
from pathlib import Path

import pytest
from containers.formats import kpack

import hotswap
from hotswap import cli
from support.trees import NEEDS_REWRITE, REFUSED, contents, record_row

NEW = hotswap.rewrite(NEEDS_REWRITE).data
RECORD, GROUP = "site/p-1.dist-info/RECORD", "cache/KEY/__grp__k.json"
PACKS = "site/hip-kernel-provider/gfx1250"
DESCRIPTOR, ARCHIVE = f"{PACKS}/k.json", f"{PACKS}/kpack/k.kpack"


def descriptor(code):
    source = {"kind": "kpack", "library": "kpack/k.kpack", "toc_key": "k", "symbol": "k"}
    source["sha256"] = hashlib.sha256(code).hexdigest()
    return json.dumps({"kernelDescriptors": ["other", {"kernel_source": source}]}, indent=3).encode()


def record(root):
    names = {"p/k.co": "p/k.co", '"p/a,b"': "p/a,b", "../bin/tool": "../bin/tool"}
    names |= {name[5:]: name[5:] for name in (DESCRIPTOR, ARCHIVE)}
    rows = (record_row(shown, Path(root, "site", name).read_bytes()) for shown, name in names.items())
    return b"".join(rows) + b"p-1.dist-info/RECORD,,\r\n"


def group(root):
    return json.dumps({"child_paths": {"k.hsaco": os.path.abspath(f"{root}/cache/KEY/k.hsaco")}}).encode()


def put(name, data):
    Path("in", name).parent.mkdir(parents=True, exist_ok=True)
    Path("in", name).write_bytes(data)


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("site/p/k.co", "site/p/a,b", "bin/tool", "cache/KEY/k.hsaco"):
        put(name, NEEDS_REWRITE)
    put(ARCHIVE, kpack({("k", "gfx1250"): NEEDS_REWRITE}))
    put(DESCRIPTOR, descriptor(NEEDS_REWRITE))
    put(GROUP, group("in"))
    put(RECORD, record("in"))


def warned(result):
    return [file.path for file in result.files if file.warnings]


def test_descriptions_follow_in_a_copy():
    before, result = contents("in"), hotswap.rewrite_tree("in", "out")
    after = contents("out")
    assert (result.ok, warned(result), contents("in"), after["bin/tool"]) == (True, [], before, NEW)
    assert (after[RECORD], after[DESCRIPTOR], after[GROUP]) == (record("out"), descriptor(NEW), group("out"))
    assert hotswap.verify_tree("in", "out").ok


def test_descriptions_follow_in_place_and_come_back():
    shutil.copytree("in", "before")
    assert hotswap.rewrite_tree("in", backup="kept").ok
    after = contents("in")
    assert (after[RECORD], after[DESCRIPTOR], after[GROUP]) == (record("in"), descriptor(NEW), group("in"))
    assert hotswap.verify_tree("before", "in").ok
    assert (cli.run(["undo", "kept"]), contents("in")) == (0, contents("before"))


def test_cache_that_was_copied_by_hand_leads_to_its_own_files():
    shutil.copytree("in", "copy")
    hotswap.rewrite_tree("copy")
    assert contents("copy")[GROUP] == group("copy")


def test_cache_that_is_staged_for_another_place_keeps_its_paths():
    put(GROUP, group("elsewhere"))
    hotswap.rewrite_tree("in")
    assert contents("in")[GROUP] == group("elsewhere")


@pytest.mark.parametrize("name", [RECORD, DESCRIPTOR, GROUP])
@pytest.mark.parametrize("fault", ["stale", "not just"])
def test_verification_rejects_any_other_description(name, fault):
    hotswap.rewrite_tree("in", "out")
    Path("out", name).write_bytes(contents("in")[name] if fault == "stale" else contents("out")[name] + b"\n")
    assert fault in {each.member: each.reason for each in hotswap.verify_tree("in", "out").failures}[name]


def test_digest_that_was_wrong_is_not_made_right():
    put(DESCRIPTOR, descriptor(b"other"))
    put("site/p/k.co", b"other")
    put(RECORD, record("in"))
    put("site/p/k.co", NEEDS_REWRITE)
    assert warned(hotswap.rewrite_tree("in")) == [ARCHIVE, "site/p/k.co"]
    assert contents("in")[RECORD].startswith(record_row("p/k.co", b"other"))
    assert contents("in")[DESCRIPTOR] == descriptor(b"other")


def test_refused_file_keeps_its_row():
    put("site/p/k.co", REFUSED)
    put(RECORD, record("in"))
    assert not hotswap.rewrite_tree("in")
    assert contents("in")[RECORD] == record("in")


@pytest.mark.parametrize(
    ("path", "stale"), [("site/p", RECORD), ("site/p/k.co", RECORD), (ARCHIVE, DESCRIPTOR)]
)
def test_description_outside_the_input_is_named(path, stale, capsys):
    assert cli.run(["rewrite", f"in/{path}", "--in-place", "-j1"]) == 0
    assert f"{stale} lies outside" in capsys.readouterr().err


@pytest.mark.parametrize("name", [RECORD, DESCRIPTOR, GROUP])
@pytest.mark.parametrize(
    "data", [b'\xff"toc_key"\0', b'{"child_paths": [], "toc_key": 1}', b"[" * 9999 + b'"toc_key"'], ids=len
)
def test_damaged_description_is_copied_as_it_is(name, data):
    put(name, data)
    assert (hotswap.rewrite_tree("in", "out").ok, contents("out")[name]) == (True, data)


def test_copied_virtual_environment_warns():
    venv.create("env", symlinks=True)
    assert warned(hotswap.rewrite_tree("env")) == []
    assert "pyvenv.cfg" in warned(hotswap.rewrite_tree("env", "copy"))


def test_row_with_an_absolute_path_follows_or_is_warned_of(capsys):
    path = os.path.abspath("in/site/p/k.co")
    put(RECORD, record_row(path, NEEDS_REWRITE))
    assert hotswap.rewrite_tree("in").ok
    assert contents("in")[RECORD] == record_row(path, NEW)
    put("site/p/k.co", NEEDS_REWRITE)
    put(RECORD, record_row(path, NEEDS_REWRITE))
    assert cli.run(["rewrite", "in/site/p", "--in-place", "-j1"]) == 0
    assert "RECORD lies outside" in capsys.readouterr().err
