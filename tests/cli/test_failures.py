"""A failure that says nothing about the input is one line, is no refusal, and is not remembered."""

import pickle
from pathlib import Path

import pytest

import hotswap
from hotswap.api import batch
from hotswap.api.trees import comparison
from hotswap.errors import WorkerFault, unexpected
from hotswap.options import Options
from hotswap.rewriter import pipeline
from hotswap.runtime import cache, manifest

ISA = "amdgcn-amd-amdhsa--gfx1250"


@pytest.fixture(
    params=[
        (MemoryError(), "out of memory"),
        (ValueError("a\nb"), r"internal error: ValueError('a\nb') in "),
    ],
    ids=["memory", "internal"],
)
def named(request, monkeypatch):
    """Makes the next analysis fail, but not the one after. Gives the words that should name the failure."""
    error, words = request.param
    working = pipeline.Program

    def fail_once(*_):
        monkeypatch.setattr(pipeline, "Program", working)
        raise error

    monkeypatch.setattr(pipeline, "Program", fail_once)
    return words


@pytest.mark.parametrize("command", ["scan in.co", "rewrite in.co -o out"])
def test_command_names_it_in_one_line(run, named, command):
    status, out, err = run(*command.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"hotswap: {named}") and not Path("out").exists()


def test_driver_names_it_and_gives_comgrs_status(driver, named):
    expected = "OUT_OF_RESOURCES" if named == "out of memory" else "ERROR"
    status, out, err = driver("in.co", ISA, ISA, "--expect-status", expected)
    assert (status, out) == (0, f"RESULT: {expected}\n") and err.startswith(f"hotswap: {named}")


def test_tree_goes_on_and_tries_the_next_copy_again(named):
    Path("tree").mkdir()
    for name in "ab":
        Path("tree", name).write_bytes(Path("in.co").read_bytes())
    first, second = hotswap.rewrite_tree("tree").files
    assert (first.status, second.status) == ("unreadable", "rewritten")
    assert first.reasons[0].startswith(named)


@pytest.fixture
def pair():
    Path("tree").mkdir()
    for name in "ab":
        Path("tree", name).write_bytes(Path("in.co").read_bytes())


def test_scan_of_a_tree_goes_on(pair, named):
    found = hotswap.scan_tree("tree")
    assert str(found["a"]).startswith(named) and found["b"].needs_rewrite


def test_scan_command_blames_the_file_and_goes_on(run, pair, named):
    status, out, err = run("scan", "tree")
    assert (status, err.count("\n")) == (2, 1)
    assert err.startswith(f"hotswap: tree/a: {named}") and out.startswith("tree/b: ")


def test_verification_of_a_tree_goes_on(pair, monkeypatch):
    monkeypatch.setattr(comparison, "verify", lambda *_, **__: 1 / 0)
    failures = hotswap.verify_tree("tree", "tree").failures
    assert [failure.member for failure in failures] == ["a", "b"]
    assert all(failure.reason.startswith("internal error: ZeroDivisionError") for failure in failures)


def test_fault_in_a_worker_comes_back_in_the_same_words(named):
    with pytest.raises((MemoryError, WorkerFault)) as caught:
        batch._rewrite_in_worker(Path("in.co").read_bytes(), Options(), False)
    assert unexpected(pickle.loads(pickle.dumps(caught.value))).startswith(named)


def test_cache_does_not_keep_it(named):
    store, build = cache.Cache("cache", 1 << 20), manifest.Manifest("build", b"")
    data = Path("in.co").read_bytes()
    with pytest.raises((MemoryError, ValueError)):
        store.rewrite(data, "", build)
    assert store.entries() == []
    answer, was_cached = store.rewrite(data, "", build)
    assert (answer.output, was_cached, len(store.entries())) == (hotswap.rewrite(data).data, False, 1)


def test_what_progress_raises_stops_a_tree():
    Path("tree").mkdir()
    Path("tree/a").write_bytes(Path("in.co").read_bytes())
    with pytest.raises(ZeroDivisionError):
        hotswap.rewrite_tree("tree", progress=lambda *_: 1 / 0)
