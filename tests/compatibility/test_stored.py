"""What the release wrote still opens. `fixtures/README.md` says how each file was made."""

import json
import shutil

import pytest
from compatibility.interface import keys

import hotswap
from hotswap import cli
from hotswap.runtime.cache import Cache
from hotswap.runtime.manifest import Manifest
from support import FIXTURES

RELEASED = FIXTURES / "released"
ORIGINAL = (RELEASED / "reverse.co").read_bytes()
each_placement = pytest.mark.parametrize("placement", ["inline", "trampoline"])


@each_placement
def test_rewritten_object_verifies_and_needs_nothing_more(placement):
    stored = (RELEASED / f"reverse.{placement}.co").read_bytes()
    verification = hotswap.verify(ORIGINAL, stored)
    assert verification.ok and verification.sites > 0
    assert not hotswap.scan(stored).needs_rewrite
    assert hotswap.rewrite(stored).data == stored


@each_placement
def test_rewritten_object_can_be_compared(placement, capsys):
    assert cli.run(["diff", str(RELEASED / "reverse.co"), str(RELEASED / f"reverse.{placement}.co")]) == 0
    assert "2addr" in capsys.readouterr().out


@each_placement
def test_reader_of_a_stored_report_can_read_a_new_one(placement):
    stored = json.loads((RELEASED / f"reverse.{placement}.json").read_text())
    result = hotswap.rewrite(ORIGINAL, placement=placement, policy="cautious")  # as the release rewrote it
    report = json.loads(json.dumps(result.report))
    assert set(keys("report", stored)) - set(keys("report", report)) == set()
    assert report["format"] == stored["format"]
    sites = {(site["kernel"], site["address"], site["rule"]) for site in report["sites"]}
    assert {(site["kernel"], site["address"], site["rule"]) for site in stored["sites"]} <= sites


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A checkout's modes follow the umask, and a cache that others can write to is not trusted."""
    root = shutil.copytree(RELEASED / "cache", tmp_path / "cache")
    for path in (root, *root.rglob("*")):
        path.chmod(0o700)
    monkeypatch.setenv("HOTSWAP_CACHE_DIR", str(root))
    return root


def test_cache_entries_are_hits_for_the_build_that_wrote_them(cache):
    manifest = Manifest((RELEASED / "cache-build.txt").read_text().strip(), b"")
    opened = Cache(str(cache), 1 << 20)
    done, was_cached = opened.rewrite(ORIGINAL, "", manifest)
    assert (done.status, done.output, was_cached) == (0, (RELEASED / "reverse.inline.co").read_bytes(), True)
    refusal, was_cached = opened.rewrite((RELEASED / "refused.co").read_bytes(), "", manifest)
    assert (refusal.status, was_cached) == (1, True)
    assert b"s_barrier_signal_isfirst" in refusal.message


def test_cache_is_counted_and_pruned(cache, capsys):
    assert cli.run(["cache", "show", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["entries"], shown["problem"]) == (2, None)
    assert cli.run(["cache", "prune", "--to", "0"]) == 0
    assert list(cache.rglob("*.entry")) == []
