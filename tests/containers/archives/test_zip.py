import io
import struct
import subprocess
import sys
import zipfile

import pytest
from containers.formats import B0, RECORD, SECOND, alone, faults, record, unzip, wheel

import hotswap

MEMBERS = {"a.co": B0, "text": b"text" * 999, "b.co": SECOND}
EXPECTED = MEMBERS | {"a.co": alone(B0), "b.co": alone(SECOND)}
PACKAGE = {
    "demo/text": b"text" * 99,
    "demo/a.co": B0,
    "demo-1.dist-info/METADATA": b"Metadata-Version: 2.1\nName: demo\nVersion: 1\n",
    "demo-1.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
}


def zipped(directory, members, *flags):
    for name, contents in members.items():
        (directory / name).write_bytes(contents)
    subprocess.run(["zip", "-q", *flags, "made.zip", *members], cwd=directory, check=True)
    return (directory / "made.zip").read_bytes()


@pytest.mark.parametrize("flag", ["-0", "-9", "-fz", "-fd", "-Zbzip2"])
def test_what_zip_makes_is_rewritten_and_unzip_accepts_it(tmp_path, flag):
    original = zipped(tmp_path, MEMBERS, flag)
    rewritten = hotswap.rewrite(original).data
    (tmp_path / "new.zip").write_bytes(rewritten)
    subprocess.run(["unzip", "-tq", tmp_path / "new.zip"], check=True)
    assert unzip(rewritten) == EXPECTED
    assert faults(original, rewritten) == []


def test_lzma_members_are_read():
    assert unzip(hotswap.rewrite(wheel(MEMBERS, zipfile.ZIP_LZMA)).data) == EXPECTED | {
        RECORD: record(EXPECTED)
    }


def test_a_stored_archive_stays_stored_and_without_zip64(tmp_path):
    rewritten = hotswap.rewrite(zipped(tmp_path, MEMBERS, "-0", "-X")).data
    listed = zipfile.ZipFile(io.BytesIO(rewritten)).infolist()
    assert {(each.compress_type, each.extra) for each in listed} == {(zipfile.ZIP_STORED, b"")}
    assert b"PK\6\6" not in rewritten


@pytest.fixture
def wide_wheel(monkeypatch):
    """A rewritten wheel that had ZIP64 offsets, as those past 2 GiB do."""
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    return hotswap.rewrite(wheel(PACKAGE)).data


def test_a_local_zip64_field_has_the_two_sizes_and_no_offset(wide_wheel):
    for each in zipfile.ZipFile(io.BytesIO(wide_wheel)).infolist():
        size, name_length, extra_length = struct.unpack_from("<IHH", wide_wheel, each.header_offset + 22)
        extra = wide_wheel[each.header_offset + 30 + name_length :][:extra_length]
        wide = struct.pack("<HHQQ", 1, 16, each.file_size, each.compress_size)
        assert extra == (wide if size == 0xFFFFFFFF else b"")


def test_uv_installs_a_wheel_with_zip64(wide_wheel, tmp_path):
    path = tmp_path / "demo-1-py3-none-any.whl"
    path.write_bytes(wide_wheel)
    uv = pytest.importorskip("uv").find_uv_bin()
    options = [
        "--offline",
        "--no-cache",
        "--no-config",
        "--python",
        sys.executable,
        "--target",
        tmp_path / "site",
    ]
    subprocess.run([uv, "pip", "install", *options, path], check=True)
    assert (tmp_path / "site/demo/a.co").read_bytes() == alone(B0)


def test_a_wrong_record_is_not_replaced_by_a_right_one():
    with pytest.raises(hotswap.BadInput, match=r"RECORD is wrong about a\.co"):
        hotswap.rewrite(wheel({"a.co": B0}, listing=record({"a.co": SECOND})))


def test_other_rows_of_record_keep_their_bytes():
    def listing(contents):
        return b'"a\nb",,\r\n\r\n' + record({"a.co": contents}).replace(b"\n", b"\r\n")

    assert unzip(hotswap.rewrite(wheel({"a.co": B0}, listing=listing(B0))).data)[RECORD] == listing(alone(B0))


def test_a_record_of_empty_lines_is_refused_by_their_count():
    with pytest.raises(hotswap.BadInput, match=r"RECORD .* limit is 1,048,576"):
        hotswap.rewrite(wheel({"a.co": B0}, listing=b"\n" * (2 << 20)))


@pytest.mark.parametrize(
    ("flags", "cut", "reason"), [(["-Psecret"], None, "a.co is encrypted"), ([], -30, "it has no directory")]
)
def test_an_unreadable_archive_is_named_only_if_code_may_hide_in_it(tmp_path, flags, cut, reason):
    (tmp_path / "tree").mkdir()
    for name, contents in {"a.co": B0, "note": b"text" * 9}.items():
        (tmp_path / "tree" / name).write_bytes(zipped(tmp_path, {name: contents}, *flags)[:cut])
        (tmp_path / "made.zip").unlink()
    found = hotswap.scan_tree(tmp_path / "tree")
    assert reason in str(found["a.co"])
    assert not isinstance(found.get("note"), Exception)
