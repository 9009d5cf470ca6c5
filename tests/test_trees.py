import errno
import fcntl
import os
import resource
import signal
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import hotswap
import support
from hotswap import atomic_file, cli
from hotswap.rewriter import pipeline
from support.trees import NEEDS_REWRITE, REFUSED, bundle, contents

NEW = hotswap.rewrite(NEEDS_REWRITE).data
OLD_TREE = {"a.txt": NEEDS_REWRITE, "lib/b": NEEDS_REWRITE, "notes.co": b"text", "z": NEEDS_REWRITE}
NEW_TREE = {name: NEW if data == NEEDS_REWRITE else data for name, data in OLD_TREE.items()}


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("in/lib")
    for name, data in OLD_TREE.items():
        Path("in", name).write_bytes(data)


def failures(result):
    return {file.path: file.status for file in result.failures}


@pytest.mark.parametrize("jobs", [1, 3])
def test_code_is_found_by_content_and_the_rest_is_copied(jobs):
    result = hotswap.rewrite_tree("in", Path("new/out"), jobs=jobs)
    assert (contents("in"), contents("new/out")) == (OLD_TREE, NEW_TREE)
    assert (result.ok, result.summary["rewritten"], result.counts) == (True, 3, {"ds-2addr": 3})


def test_second_run_in_place_touches_nothing():
    hotswap.rewrite_tree("in")
    before = os.stat("in/z")
    assert hotswap.rewrite_tree("in").summary["unchanged"] == 3
    assert contents("in") == NEW_TREE
    assert os.path.samestat(before, os.stat("in/z"))


@pytest.mark.parametrize("output", ["out", None])
def test_modes_links_and_pipes_are_kept(output):
    os.mkfifo("in/pipe")
    os.mkdir("in/empty")
    modes = {"z": 0o4751, "notes.co": 0o400, "pipe": 0o666, "empty": 0o500}
    links = {"link": "z", "loop": ".", "dangling": "nowhere"}
    for name, mode in modes.items():
        os.chmod(f"in/{name}", mode)
    for name, target in links.items():
        os.symlink(target, f"in/{name}")
    assert hotswap.rewrite_tree("in", output).ok
    root = Path(output or "in")
    assert {name: stat.S_IMODE((root / name).stat().st_mode) for name in modes} == modes
    assert {name: os.readlink(root / name) for name in links} == links
    assert (root / "pipe").is_fifo()


def test_copied_file_keeps_its_time():
    os.utime("in/notes.co", (1000, 2000))
    hotswap.rewrite_tree("in", "out")
    assert os.stat("out/notes.co").st_mtime == 2000


def test_other_files_are_not_read_whole():
    hotswap.rewrite_tree("in", "out")
    Path("in/host").write_bytes(b"\x7fELF")
    os.truncate("in/host", 16 << 20)
    tracemalloc.start()
    hotswap.rewrite_tree("in", "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20 < os.path.getsize("out/host")


def test_link_back_into_the_input_warns():
    os.symlink(os.path.abspath("in/z"), "in/link")
    assert [file.path for file in hotswap.rewrite_tree("in", "out").files if file.warnings] == ["link"]


def test_identical_objects_are_rewritten_once(monkeypatch):
    Path("in/bundle").write_bytes(bundle(NEEDS_REWRITE))
    calls, rewrite = [], pipeline.rewrite
    monkeypatch.setattr(pipeline, "rewrite", lambda *given: calls.append(given) or rewrite(*given))
    assert (hotswap.rewrite_tree("in", jobs=2).summary["rewritten"], len(calls)) == (4, 1)


@pytest.mark.parametrize("output", ["out", None])
def test_failed_files_stay_whole_and_stop_no_other(output):
    bad = {"both": bundle(NEEDS_REWRITE, REFUSED), "cut": NEEDS_REWRITE[:200]}
    for name, data in bad.items():
        Path("in", name).write_bytes(data)
    result = hotswap.rewrite_tree("in", output)
    assert (bool(result), failures(result)) == (False, {"both": "refused", "cut": "unreadable"})
    assert contents(output or "in") == NEW_TREE | bad


def test_directory_that_cannot_be_listed_is_unreadable(monkeypatch):
    def listdir(path, real=os.listdir):
        if path == "in/lib":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)
    assert failures(hotswap.rewrite_tree("in", "out")) == {"lib": "unreadable"}


@pytest.mark.parametrize("output", ["in", "in/lib/out", "alias/out", "."])
def test_output_may_not_overlap_the_input(output):
    os.symlink("in", "alias")
    with pytest.raises(hotswap.BadInput, match="inside"):
        hotswap.rewrite_tree("in", output)
    assert contents("in") == OLD_TREE


def test_links_in_an_old_output_are_not_written_through():
    os.mkdir("out")
    os.symlink("../in/lib", "out/lib")
    os.symlink("../in/z", "out/z")
    hotswap.rewrite_tree("in", "out")
    assert (contents("in"), contents("out")) == (OLD_TREE, NEW_TREE)


def test_hard_links_within_the_tree_are_each_rewritten():
    os.link("in/z", "in/twin")
    hotswap.rewrite_tree("in")
    assert contents("in") == NEW_TREE | {"twin": NEW}


def test_hard_link_keeps_the_old_content():
    os.link("in/z", "cached")
    hotswap.rewrite_tree("in")
    assert (Path("cached").read_bytes(), contents("in")) == (NEEDS_REWRITE, NEW_TREE)


@pytest.mark.parametrize(("path", "finished"), [("in", NEW_TREE), ("in/z", OLD_TREE | {"z": NEW})])
def test_kill_leaves_whole_files_and_a_second_run_finishes(path, finished):
    arguments = ["rewrite", path, "--in-place", "--jobs", "1"]
    dying = (
        "import os, hotswap.cli\n"
        "os.replace = lambda old, new, real=os.replace: "
        "os.kill(os.getpid(), 9) if new.endswith('z') else real(old, new)\n"
        "hotswap.cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", dying, *arguments]).returncode == -signal.SIGKILL
    left = contents("in")
    (draft,) = left.keys() - OLD_TREE.keys()
    assert left == finished | {"z": NEEDS_REWRITE, draft: NEW}
    subprocess.run([sys.executable, "-m", "hotswap", *arguments], check=True, capture_output=True)
    assert contents("in") == finished


@pytest.mark.parametrize("command", ["rewrite", "extract"])
def test_draft_of_a_killed_output_is_removed_by_the_next_run_and_that_of_a_live_one_is_not(command):
    os.mkdir("out")
    arguments = [command, "in/z", "-o", "out/z" if command == "rewrite" else "out"]
    dying = "import os, hotswap.cli\nos.replace = lambda *_: os.kill(os.getpid(), 9)\nhotswap.cli.main()"
    assert subprocess.run([sys.executable, "-c", dying, *arguments]).returncode == -signal.SIGKILL
    (left,) = contents("out")
    with atomic_file.AtomicFile("out/later") as draft:
        draft.write([b"later"], like=None)
        assert cli.run(arguments) == 0
        draft.commit()
    assert left not in contents("out")
    assert set(contents("out").values()) == {b"later", NEW if command == "rewrite" else NEEDS_REWRITE}


def test_draft_that_is_swept_before_it_is_locked_is_made_again(monkeypatch):
    def swept_first(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        atomic_file.remove_stale("in")
        flock(*arguments)

    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", swept_first)
    assert cli.run(["rewrite", "in/z", "-o", "in/new"]) == 0
    assert contents("in") == OLD_TREE | {"new": NEW}


def test_draft_of_a_hard_link_is_not_swept(monkeypatch):
    monkeypatch.setattr(atomic_file, "check_unchanged", lambda *_: atomic_file.remove_stale("in"))
    atomic_file.link("in/z", "in/a.txt", os.stat("in/a.txt"))
    assert os.path.samefile("in/z", "in/a.txt")


def test_file_with_nothing_to_rewrite_that_is_replaced_during_the_run_fails(monkeypatch, capsys):
    def upgrading(*arguments, real=pipeline.rewrite, **options):
        os.replace("in/a.txt", "in/z")
        return real(*arguments, **options)

    Path("in/z").write_bytes(NEW)
    monkeypatch.setattr(pipeline, "rewrite", upgrading)
    assert cli.run(["rewrite", "in/z", "--in-place"]) == 2
    assert "changed during the run" in capsys.readouterr().err
    assert Path("in/z").read_bytes() == NEEDS_REWRITE


def test_draft_of_a_running_process_is_not_removed():
    with atomic_file.AtomicFile("in/later") as draft:
        draft.write([b"later"], like=None)
        hotswap.rewrite_tree("in")
        draft.commit()
    assert contents("in") == NEW_TREE | {"later": b"later"}


def test_full_disk_leaves_old_files_and_a_second_run_finishes():
    done = subprocess.run(
        [sys.executable, "-B", "-m", "hotswap", "rewrite", "in", "--in-place"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(NEW) // 2,) * 2),
    )
    assert (done.returncode, b"3 unwritable" in done.stdout, contents("in")) == (2, True, OLD_TREE)
    assert hotswap.rewrite_tree("in").ok
    assert contents("in") == NEW_TREE


def test_read_only_directory_keeps_its_files_and_a_second_run_finishes(monkeypatch):
    def guarded(path, mode):  # Modes do not bind root.
        if path.startswith("in/lib/"):
            raise OSError(errno.EROFS, "Read-only file system")
        return open(path, mode)

    with monkeypatch.context() as patch:
        patch.setattr(atomic_file, "open", guarded, raising=False)
        (failure,) = hotswap.rewrite_tree("in").failures
    assert (failure.status, failure.reasons) == ("unwritable", ("Read-only file system",))
    assert contents("in") == NEW_TREE | {"lib/b": NEEDS_REWRITE}
    assert hotswap.rewrite_tree("in").ok
    assert contents("in") == NEW_TREE


def test_progress_rises_to_the_size_of_the_tree():
    seen = []
    hotswap.rewrite_tree("in", progress=lambda *step: seen.append(step))
    assert seen == sorted(seen)
    assert seen[-1] == (sum(map(len, OLD_TREE.values())),) * 2


def test_scan_gives_each_code_file_its_counts_or_its_error():
    Path("in/z").write_bytes(NEEDS_REWRITE[:200])
    Path("in/other").write_bytes(support.fixture("reverse_gfx942"))
    found = hotswap.scan_tree("in")
    assert isinstance(found.pop("z"), hotswap.BadInput)
    assert {path: scan.counts for path, scan in found.items()} == {
        "a.txt": {"ds-2addr": 1},
        "lib/b": {"ds-2addr": 1},
    }


@pytest.mark.parametrize(
    ("place", "damage"),
    [
        ("z", lambda path: path.write_bytes(NEEDS_REWRITE)),
        ("z", lambda path: path.write_bytes(b"text")),
        ("z", lambda path: path.unlink()),
        ("z", lambda path: path.chmod(0o123)),
        ("z", lambda path: (path.unlink(), os.mkfifo(path))),
        ("notes.co", lambda path: path.write_bytes(b"next")),
        ("extra", lambda path: path.touch()),
        ("link", lambda path: (path.unlink(), path.symlink_to("a.txt"))),
    ],
)
def test_verification_names_the_file_that_differs(place, damage):
    os.symlink("z", "in/link")
    hotswap.rewrite_tree("in", "out")
    assert hotswap.verify_tree("in", "out") == hotswap.Verification(sites=3)
    damage(Path("out", place))
    assert {failure.member for failure in hotswap.verify_tree("in", "out").failures} == {place}
