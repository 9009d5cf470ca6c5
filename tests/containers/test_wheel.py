import io
import zipfile

import pytest
from containers.formats import (
    B0,
    ID,
    RECORD,
    alone,
    bundle,
    entries,
    faults,
    record,
    refused_object,
    unzip,
    wheel,
)

import hotswap

MEMBERS = {"demo/__init__.py": b"pass\n", "demo/bare": B0, "demo/bundled.co": bundle(entries())}


def expected():
    return MEMBERS | {"demo/bare": alone(B0), "demo/bundled.co": bundle(entries(alone(B0)))}


def attributes(data):
    listed = zipfile.ZipFile(io.BytesIO(data)).infolist()
    return [(each.filename, each.external_attr, each.date_time, each.compress_type) for each in listed]


def test_members_are_rewritten_and_record_stays_true():
    assert unzip(hotswap.rewrite(wheel(MEMBERS)).data) == expected() | {RECORD: record(expected())}


@pytest.mark.parametrize("mode", [0o100755, 0])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_order_modes_dates_and_methods_are_kept(method, mode):
    original = wheel(MEMBERS, method, mode)
    rewritten = hotswap.rewrite(original).data
    assert attributes(rewritten) == attributes(original)
    assert faults(original, rewritten) == []


def test_a_second_rewrite_changes_nothing():
    once = hotswap.rewrite(wheel(MEMBERS)).data
    assert hotswap.rewrite(once).data == once


def test_names_are_never_used_as_paths(tmp_path, monkeypatch):
    (tmp_path / "inside").mkdir()
    monkeypatch.chdir(tmp_path / "inside")
    names = ["../escaped.co", str(tmp_path / "absolute.co")]
    rewritten = unzip(hotswap.rewrite(wheel(dict.fromkeys(names, B0))).data)
    assert [rewritten[name] for name in names] == [alone(B0)] * 2
    assert list(tmp_path.rglob("*")) == [tmp_path / "inside"]


def test_a_refusal_names_the_nested_member_without_control_characters():
    with pytest.raises(hotswap.Refused) as refused:
        hotswap.rewrite(wheel(MEMBERS | {"a\x1b[2J.co": bundle(entries(refused_object()))}))
    assert {site.member for site in refused.value.sites} == {rf"a\x1b[2J.co: {ID}"}


def test_verify_finds_a_stale_record():
    wrong = wheel(expected(), listing=record(MEMBERS))
    assert "RECORD is wrong about demo/bare" in "".join(faults(wheel(MEMBERS), wrong))


def test_verify_finds_a_row_missing_from_record():
    assert faults(wheel(MEMBERS), wheel(expected(), listing=record(expected()).partition(b"\n")[2]))


def test_verify_finds_a_change_to_another_file():
    wrong = wheel(expected() | {"demo/__init__.py": b"fail\n"})
    assert "demo/__init__.py" in "".join(faults(wheel(MEMBERS), wrong))
