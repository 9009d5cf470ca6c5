"""The registry of formats: one line makes a module work everywhere."""

import subprocess
import sys

import pytest
from containers.formats import (
    B0,
    ID,
    RECORD,
    SECOND,
    alone,
    bundle,
    entries,
    record,
    unzip,
    wheel,
)

import hotswap
from hotswap import containers
from hotswap.containers import formats
from hotswap.containers.base import HEAD_BYTES, MOST_NESTING

TOY = formats.Format("containers.toy_format", (b"toy!",), offset=257)


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, TOY])


def toy(*members, label=b""):
    sized = b"".join(len(each).to_bytes(4, "little") + each for each in members)
    return label.ljust(257, b"\0") + b"toy!" + sized


def nested(first, second, text=b"text"):
    return toy(text, bundle(entries(toy(first))), toy(second))


def test_a_format_is_unknown_until_it_is_registered():
    assert not containers.recognises(toy(B0))


def test_it_is_scanned_rewritten_and_verified_in_and_around_other_formats(registered):
    original = nested(B0, SECOND)
    assert list(containers.objects(original)) == [
        (f"piece 1: {ID}: piece 0", B0),
        ("piece 2: piece 0", SECOND),
    ]
    assert hotswap.scan(original).needs_rewrite
    rewritten = hotswap.rewrite(original).data
    assert rewritten == nested(alone(B0), alone(SECOND))
    assert not hotswap.scan(rewritten).needs_rewrite
    verification = hotswap.verify(original, rewritten)
    assert not verification.failures
    assert verification.sites == sum(hotswap.verify(each, alone(each)).sites for each in (B0, SECOND)) > 0


@pytest.mark.parametrize(
    ("wrong", "place"),
    [
        (lambda: nested(B0, alone(SECOND)), f"piece 1: {ID}: piece 0"),
        (lambda: nested(alone(B0), alone(SECOND), b"other"), "piece 0"),
        (lambda: b"label" + nested(alone(B0), alone(SECOND))[5:], ""),
    ],
)
def test_verify_names_what_is_wrong_inside_it(registered, wrong, place):
    assert {failure.member for failure in hotswap.verify(nested(B0, SECOND), wrong()).failures} == {place}


def test_a_magic_at_an_offset_is_seen_in_a_compressed_member(registered):
    expected = {"demo/toy": toy(alone(B0))}
    rewritten = hotswap.rewrite(wheel({"demo/toy": toy(B0)})).data
    assert unzip(rewritten) == expected | {RECORD: record(expected)}


def test_a_magic_at_an_offset_is_seen_in_a_tree(registered, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "file").write_bytes(toy(B0))
    hotswap.rewrite_tree(tmp_path / "in", tmp_path / "out")
    assert (tmp_path / "out" / "file").read_bytes() == toy(alone(B0))


@pytest.mark.parametrize("label", [b"PK\x03\x04", b"KPAK.txt", b"CCOB.txt", b"\x7fELF"])
def test_a_file_that_one_format_declines_goes_to_the_next(registered, label):
    assert hotswap.rewrite(toy(B0, label=label)).data == toy(alone(B0), label=label)


def test_a_code_object_is_no_container_whatever_it_spells(registered):
    assert not containers.recognises(B0[:257] + b"toy!" + B0[261:])


def test_damage_and_deep_nesting_are_reported(registered):
    with pytest.raises(hotswap.BadInput, match="piece 0: a toy is cut short"):
        hotswap.scan(toy(toy(B0)[:-1]))
    data = B0
    for _ in range(MOST_NESTING + 1):
        data = toy(data)
    with pytest.raises(hotswap.BadInput, match="nested more than"):
        hotswap.scan(data)


@pytest.mark.parametrize("each", formats.FORMATS, ids=lambda each: each.module)
def test_every_format_keeps_the_contract(each):
    assert each.offset + max(map(len, each.magics)) <= HEAD_BYTES
    assert callable(each.reader().recognises)
    assert callable(each.reader().open_container)


@pytest.mark.parametrize(
    ("data", "loaded"), [(B0, []), (bundle(entries()), ["hotswap.containers.bundle"])], ids=["bare", "bundle"]
)
def test_a_format_is_imported_only_when_its_magic_is_seen(data, loaded):
    program = (
        "import sys, hotswap; from hotswap.containers.formats import FORMATS;"
        "hotswap.rewrite(sys.stdin.buffer.read());"
        "print(*(each.module for each in FORMATS if each.module in sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", program], input=data, capture_output=True, check=True)
    assert run.stdout.decode().split() == loaded
