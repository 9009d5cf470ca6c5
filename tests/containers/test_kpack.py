import pytest
import zstandard
from containers.formats import (
    B0,
    CLEAN,
    GFX942,
    alone,
    faults,
    flipped,
    kpack,
    refused_object,
    unkpack,
)

import hotswap

OURS, THEIRS = ("lib/libdemo.so#0", "gfx1250"), ("lib/libdemo.so#0", "gfx942")
MEMBERS = {OURS: B0, THEIRS: GFX942, ("lib/libdemo.so#1", "gfx1250"): CLEAN}
each_scheme = pytest.mark.parametrize("scheme", ["none", "zstd-per-kernel"])


@each_scheme
def test_only_objects_that_need_it_change(scheme):
    original = kpack(MEMBERS, scheme)
    rewritten = hotswap.rewrite(original).data
    table, members = unkpack(rewritten)
    assert members == MEMBERS | {OURS: alone(B0)}
    assert (table["compression_scheme"], table["group_name"]) == (scheme, "demo")
    assert faults(original, rewritten) == []


@each_scheme
def test_a_second_rewrite_changes_nothing(scheme):
    once = hotswap.rewrite(kpack(MEMBERS, scheme)).data
    assert hotswap.rewrite(once).data == once


def test_a_refused_object_refuses_the_archive_and_is_named():
    with pytest.raises(hotswap.Refused, match=r"libbad\.so#0 gfx1250"):
        hotswap.rewrite(kpack(MEMBERS | {("libbad.so#0", "gfx1250"): refused_object()}))


def test_verify_finds_a_change_to_another_target():
    wrong = kpack(MEMBERS | {OURS: alone(B0), THEIRS: flipped(GFX942, 999)})
    assert "gfx942" in "".join(faults(kpack(MEMBERS), wrong))


def test_verify_finds_an_architecture_that_is_no_longer_listed():
    wrong = kpack(MEMBERS | {OURS: alone(B0)}, edit=lambda table: table["gfx_arches"].remove("gfx942"))
    assert "gfx_arches lacks gfx942" in "".join(faults(kpack(MEMBERS), wrong))


def test_an_unknown_scheme_is_bad_input():
    with pytest.raises(hotswap.BadInput, match="scheme lz4"):
        hotswap.rewrite(kpack(MEMBERS, "lz4"))


@each_scheme
@pytest.mark.parametrize("error", [-1, 1])
def test_a_wrong_size_is_not_replaced_by_a_right_one(scheme, error):
    def edit(table):
        table["toc"][OURS[0]]["gfx1250"]["original_size"] += error

    with pytest.raises(hotswap.BadInput, match=f"{len(B0) + error:,}"):
        hotswap.rewrite(kpack(MEMBERS, scheme, edit))


def test_two_entries_for_one_object_must_agree_on_its_size():
    def edit(table):
        table["toc"] = {"twin": {"gfx1250": {"ordinal": 0, "original_size": 1}}} | table["toc"]

    with pytest.raises(hotswap.BadInput, match="two sizes"):
        hotswap.rewrite(kpack(MEMBERS, edit=edit))


@pytest.mark.parametrize("damage", [lambda frame: flipped(frame, len(frame) - 1), lambda frame: frame[:-4]])
def test_the_checksum_of_a_frame_is_checked(monkeypatch, damage):
    frame = zstandard.ZstdCompressor(write_checksum=True).compress(B0)
    monkeypatch.setattr(zstandard, "compress", lambda _: damage(frame))
    with pytest.raises(hotswap.BadInput, match=r"checksum|cut short"):
        hotswap.rewrite(kpack({OURS: B0}))
