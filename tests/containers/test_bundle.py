import subprocess
import zlib

import pytest
import zstandard
from containers.formats import (
    B0,
    GFX942,
    HOST_ID,
    ID,
    OTHER_ID,
    ZLIB,
    ZSTD,
    alone,
    bundle,
    compressed,
    entries,
    faults,
    flipped,
    refused_object,
    unbundle,
)

import hotswap

FORMS = [None, *((version, method) for version in (1, 2, 3) for method in (ZLIB, ZSTD))]


def written(members, form):
    return compressed(bundle(members), *form) if form else bundle(members)


def bundler(*arguments):
    targets = f"--targets={HOST_ID},{ID},{OTHER_ID}"
    subprocess.run(["clang-offload-bundler-22", "--type=o", targets, *arguments], check=True)


def extracted(data, directory):
    (directory / "bundle").write_bytes(data)
    paths = {name: directory / name for name in entries()}
    bundler("--unbundle", f"--input={directory / 'bundle'}", *(f"--output={path}" for path in paths.values()))
    return {name: path.read_bytes() for name, path in paths.items()}


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_only_the_gfx1250_entry_changes_and_the_form_is_kept(form):
    original = written(entries(), form)
    rewritten = hotswap.rewrite(original).data
    assert rewritten[:8] == original[:8]
    assert list(unbundle(rewritten).items()) == list(entries(alone(B0)).items())
    assert faults(original, rewritten) == []


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_second_rewrite_changes_nothing(form):
    once = hotswap.rewrite(written(entries(), form)).data
    twice = hotswap.rewrite(once)
    assert (twice.changed, twice.data) == (False, once)


@pytest.mark.llvm
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_clang_extracts_the_rewritten_bundle(form, tmp_path):
    assert extracted(hotswap.rewrite(written(entries(), form)).data, tmp_path) == entries(alone(B0))


@pytest.mark.llvm
@pytest.mark.parametrize("options", [[], ["--compress"], ["--bundle-align=4096"]], ids=str)
def test_a_bundle_made_by_clang_is_rewritten(options, tmp_path):
    for name, contents in entries().items():
        (tmp_path / name).write_bytes(contents)
    bundler(*options, f"--output={tmp_path / 'made'}", *(f"--input={tmp_path / name}" for name in entries()))
    rewritten = hotswap.rewrite((tmp_path / "made").read_bytes()).data
    assert extracted(rewritten, tmp_path) == entries(alone(B0))


def test_entries_stay_aligned():
    assert hotswap.rewrite(bundle(entries())).data == bundle(entries(alone(B0)))


def test_bitcode_for_gfx1250_passes_through():
    original = bundle(entries(b"BC\xc0\xde" + bytes(100)))
    assert hotswap.rewrite(original).data == original


def test_scan_adds_up_the_entries():
    found = hotswap.scan(bundle({ID: B0, f"{ID}:xnack-": B0, OTHER_ID: GFX942}))
    assert found.counts == {rule: 2 * count for rule, count in hotswap.scan(B0).counts.items()} != {}


def test_a_refused_entry_refuses_the_bundle_and_is_named():
    with pytest.raises(hotswap.Refused) as refused:
        hotswap.rewrite(bundle({ID: B0, f"{ID}:xnack-": refused_object()}))
    assert {site.member for site in refused.value.sites} == {f"{ID}:xnack-"}


def test_a_damaged_entry_is_named():
    with pytest.raises(hotswap.BadInput, match=ID):
        hotswap.rewrite(bundle(entries(B0[:200])))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_bundle_that_is_cut_short_is_bad_input(form):
    with pytest.raises(hotswap.BadInput, match=r"cut short|outside"):
        hotswap.rewrite(written(entries(), form)[:-9])


@pytest.mark.parametrize(
    ("rewritten", "reason"),
    [
        (lambda: compressed(bundle(entries(alone(B0)) | {OTHER_ID: flipped(GFX942, 999)})), OTHER_ID),
        (lambda: compressed(bundle({HOST_ID: b"", ID: alone(B0)})), "as many members"),
        (lambda: compressed(bundle(entries(alone(B0))), 2), "other than its members"),
        (lambda: flipped(compressed(bundle(entries(alone(B0)))), 24), "hash"),
        (lambda: compressed(bundle(entries())), ID),
    ],
    ids=["other target", "lost entry", "version", "hash", "not rewritten"],
)
def test_verify_finds_a_wrong_bundle(rewritten, reason):
    assert reason in "".join(faults(compressed(bundle(entries())), rewritten()))


def test_verify_reports_an_original_whose_hash_is_wrong():
    original = flipped(compressed(bundle(entries())), 24)
    (failure,) = hotswap.verify(original, compressed(bundle(entries(alone(B0))))).failures
    assert "the original is damaged" in failure.reason


@pytest.mark.parametrize("form", FORMS[1:], ids=str)
def test_a_bundle_with_a_flipped_bit_gets_no_fresh_hash(form):
    plain = bundle(entries())
    damaged = flipped(plain, len(plain) - 999)
    stream = (zstandard.compress if form[1] == ZSTD else zlib.compress)(damaged)
    with pytest.raises(hotswap.BadInput, match="damaged: its hash is wrong"):
        hotswap.rewrite(compressed(plain, *form, stream=stream))


def test_a_bundle_outside_a_host_may_not_become_compressed():
    assert faults(bundle(entries()), compressed(bundle(entries(alone(B0)))))


def test_a_damaged_gfx1250_entry_is_not_passed_as_done():
    with pytest.raises(hotswap.BadInput, match="neither an object nor bitcode"):
        hotswap.scan(bundle(entries(flipped(B0, 1))))
