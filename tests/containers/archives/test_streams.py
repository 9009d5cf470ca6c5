import gzip
import pickle
import random
import subprocess
import tracemalloc
import zipfile
import zlib

import pytest
from containers.formats import B0, alone, faults, flipped, wheel

import hotswap
from hotswap.containers.archives import cursor, streams
from hotswap.containers.search import sieve

TOOLS = ["gzip", "xz", "bzip2", "zstd"]
TEXT = random.Random(0).randbytes(20000).hex().encode()


def through(tool, data, *flags):
    return subprocess.run([tool, "-c", *flags], input=data, capture_output=True, check=True).stdout


@pytest.mark.parametrize("tool", TOOLS)
def test_streams_that_follow_each_other_are_rewritten_as_one(tool):
    original = through(tool, B0[:100]) + through(tool, b"") + through(tool, B0[100:])
    rewritten = hotswap.rewrite(original).data
    assert through(tool, rewritten, "-d") == alone(B0)
    assert faults(original, rewritten) == []
    assert hotswap.rewrite(original).data == rewritten == hotswap.rewrite(rewritten).data


def test_a_stream_without_code_comes_back_as_it_is():
    original = gzip.compress(TEXT)
    assert hotswap.rewrite(original).data == original
    assert hotswap.scan(original).unsupported == ()


def test_gzip_keeps_its_name_and_time(tmp_path):
    (tmp_path / "a.co").write_bytes(B0)
    original = through("gzip", b"", tmp_path / "a.co")
    rewritten = hotswap.rewrite(original).data
    assert rewritten[:15] == original[:15]
    assert gzip.decompress(rewritten) == alone(B0)


def test_zstd_may_start_with_a_skippable_frame():
    original = b"\x50\x2a\x4d\x18\4\0\0\0skip" + through("zstd", B0)
    assert through("zstd", hotswap.rewrite(original).data, "-d") == alone(B0)


@pytest.mark.parametrize("tool", TOOLS)
def test_damage_to_a_stream_of_code_is_named(tool):
    whole = through(tool, B0)
    for damaged in whole[:-3], whole[:-200], flipped(whole, len(whole) - 3), whole + b"more":
        with pytest.raises(hotswap.BadInput, match=f"the {tool} stream is "):
            hotswap.rewrite(damaged)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_stream_that_is_corrupt_from_its_start_is_named(tool, tmp_path):
    whole, header = through(tool, B0), {"gzip": 10, "xz": 12, "bzip2": 10, "zstd": 9}[tool]
    (tmp_path / "a").write_bytes(whole[:header] + b"\xff" * 40 + whole[header + 40 :])
    assert f"the {tool} stream is damaged" in str(hotswap.scan_tree(tmp_path)["a"])


def test_a_flipped_bit_that_scrambles_a_bzip2_block_is_named():
    whole = through("bzip2", B0)
    for position in range(20, len(whole) - 20, 37):
        with pytest.raises(hotswap.BadInput, match="the bzip2 stream is "):
            hotswap.rewrite(flipped(whole, position))


@pytest.mark.parametrize("tool", TOOLS)
def test_streams_without_code_do_not_fail_a_tree(tool, tmp_path):
    whole = through(tool, TEXT)
    for number, data in enumerate([whole, whole[:20], whole[:-3], whole + b"more", whole[:6] + TEXT]):
        (tmp_path / str(number)).write_bytes(data)
    assert not any(isinstance(each, hotswap.BadInput) for each in hotswap.scan_tree(tmp_path).values())


@pytest.mark.parametrize("kind", ["gzip", "zip"])
def test_a_large_file_without_code_is_not_held(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sieve, "LARGE_BYTES", 1 << 20)
    (tmp_path / "small.gz").write_bytes(gzip.compress(b"text"))
    hotswap.scan_tree(tmp_path)  # for its imports
    contents = b"a" * (32 << 20)
    large = gzip.compress(contents, 0) if kind == "gzip" else wheel({"a": contents}, zipfile.ZIP_STORED)
    (tmp_path / "large").write_bytes(large)
    tracemalloc.start()
    hotswap.scan_tree(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20


@pytest.mark.parametrize(
    "contents", [b"before" + B0, pickle.dumps(zlib.compress(B0))], ids=["array", "pickle"]
)
def test_code_that_no_format_claims_is_seen_through_a_stream(tmp_path, contents):
    (tmp_path / "a.gz").write_bytes(gzip.compress(contents))
    assert {each.path: each.status for each in hotswap.rewrite_tree(tmp_path).files}["a.gz"] == "unsupported"


def test_a_large_stream_of_code_goes_through_a_temporary_file(monkeypatch):
    monkeypatch.setattr(cursor, "MOST_IN_MEMORY", 100)
    assert gzip.decompress(hotswap.rewrite(gzip.compress(B0)).data) == alone(B0)


@pytest.mark.parametrize("start", [b"", B0])
def test_a_bomb_is_refused(monkeypatch, start):
    monkeypatch.setattr(streams, "MOST_BYTES", 1 << 20)
    with pytest.raises(hotswap.BadInput, match="more than the limit of 1,048,576 bytes"):
        hotswap.rewrite(gzip.compress(start + bytes(2 << 20)))


def test_nesting_is_limited():
    data = B0
    for _ in range(9):
        data = gzip.compress(data)
    with pytest.raises(hotswap.BadInput, match="nested more than 8 deep"):
        hotswap.rewrite(data)
