import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import hotswap
from hotswap import cli
from hotswap.api.trees import manifest
from support import build
from support.trees import NEEDS_REWRITE, contents, record_row

NEW = hotswap.rewrite(NEEDS_REWRITE).data
UPGRADE = build("ds_load_2addr_b32 v[4:5], v0 offset1:4\ns_wait_dscnt 0x0\ns_endpgm")
KEPT = Path("kept/hotswap-originals", hashlib.sha256(NEEDS_REWRITE).hexdigest())
MANIFEST = Path("kept/manifest.jsonl")
REWRITE = ["rewrite", "in", "--in-place", "--backup", "kept", "-j1"]
UNDO = ["undo", "kept"]

# Kills the command at its first step on disk, then at its second and so on, each time in a fresh tree.
KILLER = """
import itertools, os, sys, hotswap.cli, hotswap.api.trees.rewriting, hotswap.api.trees.undoing
hotswap.rewrite(open("0/in/lib/a", "rb").read())
for fatal in itertools.count():
    if not os.fork():
        os.chdir(str(fatal))
        steps = itertools.count()
        def dying(real):
            return lambda *a, **k: os.kill(os.getpid(), 9) if next(steps) == fatal else real(*a, **k)
        os.replace, os.ftruncate, os.link = map(dying, (os.replace, os.ftruncate, os.link))
        os._exit(hotswap.cli.run(sys.argv[1:]))
    status = os.waitstatus_to_exitcode(os.wait()[1])
    print("status", status, flush=True)
    if status != -9:
        break
"""


def make_tree():
    os.makedirs("in/lib")
    os.mkdir("in/p.dist-info")
    Path("in/lib/a").write_bytes(NEEDS_REWRITE)
    Path("in/p.dist-info/RECORD").write_bytes(record_row("lib/a", NEEDS_REWRITE))
    os.chmod("in/lib/a", 0o750)
    os.utime("in/lib/a", ns=(5, 1_000_000_007))
    os.link("in/lib/a", "in/twin")


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_tree()


def state(root="in"):
    found = {name: (data, os.stat(f"{root}/{name}")) for name, data in contents(root).items()}
    return {
        name: (data, each.st_mode, each.st_mtime_ns, each.st_nlink) for name, (data, each) in found.items()
    }


def install(path, data):
    os.unlink(path)
    Path(path).write_bytes(data)


@pytest.mark.parametrize("path", ["in", "in/twin"])
def test_undo_restores_contents_modes_times_and_hard_links(path, capsys):
    os.link("in/twin", "cache")
    before = state()
    assert cli.run(["rewrite", path, *REWRITE[2:]]) == 0
    assert Path("in/twin").read_bytes() == NEW
    for _ in range(2):
        assert (cli.run(UNDO), state()) == (0, before)
    assert os.path.samefile("in/twin", "cache")
    assert "kept: 0 restored" in capsys.readouterr().out


def test_manifest_has_format_digests_options_and_version():
    cli.run([*REWRITE, "--k128", "fused"])
    header, first, *_ = map(json.loads, MANIFEST.read_text().splitlines())
    assert (header, first["path"], first["original"]) == ({"format": 1}, "lib/a", KEPT.name)
    assert first["rewritten"] == hashlib.sha256(Path("in/lib/a").read_bytes()).hexdigest()
    assert (first["options"]["k128"], first["hotswap"]) == ("fused", metadata.version("hotswap"))


def test_backup_on_another_file_system_restores_the_links_within_the_tree():
    before = state()
    cli.run(REWRITE)
    (link,) = KEPT.parent.glob("*-*")
    link.unlink()
    assert (cli.run(UNDO), state()) == (0, before)


def test_original_written_through_another_link_is_restored_from_the_copy():
    os.link("in/twin", "cache")
    cli.run(REWRITE)
    Path("cache").write_bytes(b"other")
    assert (cli.run(UNDO), Path("in/twin").read_bytes()) == (0, NEEDS_REWRITE)


def test_runs_with_other_options_are_all_undone():
    before = state()
    for options in ([], [], ["--target", "gfx1250-strict"]):
        assert cli.run([*REWRITE, *options]) == 0
    assert Path("in/twin").read_bytes() not in (NEW, NEEDS_REWRITE)
    assert (cli.run(UNDO), state()) == (0, before)


def test_upgrade_between_runs_is_what_comes_back():
    cli.run(REWRITE)
    install("in/twin", UPGRADE)
    cli.run(REWRITE)
    assert cli.run(UNDO) == 0
    assert (Path("in/twin").read_bytes(), Path("in/lib/a").read_bytes()) == (UPGRADE, NEEDS_REWRITE)


@pytest.mark.parametrize("change", [lambda: install("in/twin", UPGRADE), lambda: os.unlink("in/twin")])
def test_changed_file_is_named_and_left_alone(change, capsys):
    cli.run(REWRITE)
    change()
    left = contents("in").get("twin")
    assert (cli.run(UNDO), contents("in").get("twin"), contents("in")["lib/a"]) == (1, left, NEEDS_REWRITE)
    assert "in/twin: left alone" in capsys.readouterr().err


def test_damaged_copy_is_not_restored(capsys):
    os.unlink("in/twin")
    cli.run(REWRITE)
    KEPT.write_bytes(NEEDS_REWRITE[:-1] + b"x")
    assert (cli.run(UNDO), Path("in/lib/a").read_bytes()) == (2, NEW)
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize("kept", ["kept", "lib/kept"])
def test_backup_inside_the_tree_is_no_part_of_it_and_moves_with_it(kept):
    shutil.copytree("in", "before")
    for options in (["--backup", f"in/{kept}"], ["--backup", f"in/{kept}"], []):
        assert cli.run([*REWRITE[:3], "-j1", *options]) == 0
    assert (cli.run(["scan", "--check", "in"]), cli.run(["verify", "before", "in"])) == (0, 0)
    shutil.copytree("in", "copy")
    assert cli.run(["undo", f"copy/{kept}"]) == 0
    assert (Path("copy/twin").read_bytes(), Path("in/twin").read_bytes()) == (NEEDS_REWRITE, NEW)


@pytest.mark.parametrize(
    "edit",
    [
        {"path": "../outside/a"},
        {"path": "/outside/a"},
        {"path": "link/a"},
        {"path": "a\0"},
        {"path": "\ud800"},
        {"path": 1},
        {"original": "../../in/p.dist-info/RECORD"},
        {"mtime_ns": 1 << 99},
    ],
)
def test_manifest_cannot_lead_out_of_the_tree(edit, capsys):
    cli.run(REWRITE)
    shutil.copytree("in/lib", "outside")
    os.symlink("../outside", "in/link")
    header, line, *_ = MANIFEST.read_text().splitlines()
    MANIFEST.write_text(f"{header}\n{json.dumps(json.loads(line) | edit)}\n")
    assert cli.run(UNDO) != 0
    assert contents("outside") == {"a": NEW}
    assert "internal error" not in capsys.readouterr().err


@pytest.mark.parametrize("text", ['{"format": 2}\n', "text", '{"format": 1}\n[\n'])
def test_unknown_manifest_is_neither_used_nor_replaced(text):
    os.mkdir("kept")
    MANIFEST.write_text(text)
    before = state()
    assert (cli.run(REWRITE), cli.run(UNDO), state(), MANIFEST.read_text()) == (2, 2, before, text)


def test_part_of_a_line_is_dropped():
    before = state()
    cli.run(["rewrite", "in/twin", *REWRITE[2:]])
    MANIFEST.write_text(MANIFEST.read_text() + '{"root": "/')
    assert (cli.run(REWRITE), cli.run(UNDO), state()) == (0, 0, before)


def test_backup_in_use_is_refused():
    cli.run(REWRITE)
    with manifest.lock(str(MANIFEST), os.O_RDONLY):
        assert (cli.run(REWRITE), cli.run(UNDO)) == (2, 2)


def test_backup_needs_in_place():
    assert cli.run(["rewrite", "in", "-o", "out", "--backup", "kept"]) == 2


@pytest.mark.parametrize(("killed", "then"), [(REWRITE, [REWRITE]), (REWRITE, []), (UNDO, [])])
def test_kill_at_any_step_loses_nothing(killed, then, tmp_path):
    before = []
    for step in range(6 if killed == UNDO else 12):
        os.mkdir(tmp_path / str(step))
        os.chdir(tmp_path / str(step))
        make_tree()
        before.append(state())
        if killed == UNDO:
            cli.run(REWRITE)
    os.chdir(tmp_path)
    done = subprocess.run([sys.executable, "-c", KILLER, *killed], capture_output=True, text=True, check=True)
    statuses = [int(line.split()[1]) for line in done.stdout.splitlines() if line.startswith("status")]
    assert (set(statuses[:-1]), statuses[-1]) == ({-signal.SIGKILL}, 0)
    for step in range(len(statuses)):
        os.chdir(tmp_path / str(step))
        for command in then:
            assert cli.run(command) == 0
            assert contents("in") == {
                "lib/a": NEW,
                "twin": NEW,
                "p.dist-info/RECORD": record_row("lib/a", NEW),
            }
        assert (cli.run(UNDO), state()) == (0, before[step]), step


@pytest.mark.parametrize("path", ["in", "in/twin"])
@pytest.mark.parametrize("change", [install, lambda path, data: Path(path).write_bytes(data)])
def test_file_that_changes_during_the_run_is_left_and_fails(path, change, monkeypatch, capsys):
    install("in/twin", NEEDS_REWRITE)
    os.unlink("in/lib/a")

    def syncing(descriptor, real=os.fsync):  # The last step before the rename.
        change("in/twin", UPGRADE + bytes(8))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", syncing)
    assert cli.run(["rewrite", path, "--in-place", "-j1"]) == 2
    assert Path("in/twin").read_bytes() == UPGRADE + bytes(8)
    assert "changed during the run" in capsys.readouterr().err


def test_code_installed_behind_the_run_fails_it_and_other_files_do_not():
    def installing(done, total):
        if done == total:
            install("in/lib/a", UPGRADE)
            Path("in/added").write_bytes(UPGRADE)
            Path("in/log").write_text("text")

    result = hotswap.rewrite_tree("in", progress=installing)
    assert [file.path for file in result.failures] == ["added", "lib/a"]
