import gzip
import io
import os
import subprocess
import tarfile

import pytest
from containers.formats import B0, alone, bundle, entries, faults, flipped, unzip, wheel

import hotswap

LONG = "d" * 90 + "/" + "k" * 90 + ".co"


def tar(members, **attributes):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, contents in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(contents)
            for key, value in attributes.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(contents))
    return output.getvalue()


def untar(data):
    with tarfile.open(fileobj=io.BytesIO(data), ignore_zeros=True) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive}


def metadata(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return [(each.get_info() | {"size": 0, "chksum": 0}, each.pax_headers) for each in archive]


def round_trip(tmp_path, *flags):
    original = subprocess.check_output(["tar", "-c", "--sort=name", *flags, "-C", tmp_path / "in", "."])
    rewritten = hotswap.rewrite(original).data
    assert faults(original, rewritten) == []
    (tmp_path / "out").mkdir()
    done = subprocess.run(["tar", "-x", "-C", tmp_path / "out"], input=rewritten, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return original, rewritten


@pytest.mark.parametrize("kind", ["ustar", "gnu", "pax"])
def test_links_long_names_and_metadata_are_kept(tmp_path, kind):
    (tmp_path / "in" / LONG).parent.mkdir(parents=True)
    for name, contents in {LONG: B0, "a.co": B0, "text": b"text"}.items():
        (tmp_path / "in" / name).write_bytes(contents)
    os.link(tmp_path / "in/a.co", tmp_path / "in/hard")
    os.symlink("a.co", tmp_path / "in/soft")
    original, rewritten = round_trip(tmp_path, f"--format={kind}")
    assert metadata(rewritten) == metadata(original)
    assert {(tmp_path / "out" / name).read_bytes() for name in (LONG, "hard", "soft")} == {alone(B0)}


@pytest.mark.parametrize("version", ["gnu", "0.0", "0.1", "1.0"])
def test_sparse_members(tmp_path, version):
    (tmp_path / "in").mkdir()
    data = bundle(entries(), alignment=1 << 16)
    with open(tmp_path / "in/sparse.co", "wb") as file:
        for start in range(0, len(data), 4096):
            if any(page := data[start : start + 4096]):
                os.pwrite(file.fileno(), page, start)
        file.truncate(len(data))
    with open(tmp_path / "in/log", "wb") as file:
        for gigabytes in range(40):
            os.pwrite(file.fileno(), b"line", gigabytes << 30)
    flags = ["--format=gnu"] if version == "gnu" else ["--format=pax", f"--sparse-version={version}"]
    original, _ = round_trip(tmp_path, "--sparse", *flags)
    with tarfile.open(fileobj=io.BytesIO(original)) as archive:
        assert [each.issparse() for each in archive if each.isfile()] == [True, True]
    assert (tmp_path / "out/sparse.co").read_bytes() == hotswap.rewrite(data).data
    assert (tmp_path / "out/log").stat().st_size == (39 << 30) + 4


def test_a_pax_size_follows_and_attributes_stay():
    original = tar({"a": B0}, pax_headers={"size": str(len(B0)), "SCHILY.xattr.user.a": "b"})
    rewritten = hotswap.rewrite(original).data
    assert metadata(rewritten)[0][1] == {"size": str(len(alone(B0))), "SCHILY.xattr.user.a": "b"}
    assert untar(rewritten) == {"a": alone(B0)}


def test_archives_nest_in_any_order_and_follow_each_other():
    inner = wheel({"demo/a.gz": gzip.compress(B0)})
    original = gzip.compress(tar({"text.gz": gzip.compress(b"text")[:-5]}) + tar({"a.whl": inner}))
    rewritten = hotswap.rewrite(original).data
    assert gzip.decompress(unzip(untar(rewritten)["a.whl"])["demo/a.gz"]) == alone(B0)
    assert faults(original, rewritten) == []


def test_verify_finds_a_changed_mode():
    assert faults(tar({"a": B0}), tar({"a": alone(B0)})) == []
    assert faults(tar({"a": B0}), tar({"a": alone(B0)}, mode=0o4755))


@pytest.mark.parametrize("layer", ["blobs/sha256/" + "a" * 64, "a" * 64 + "/layer.tar", "a" * 64 + ".tar.gz"])
def test_an_image_is_refused_only_if_a_layer_would_change(layer):
    with pytest.raises(hotswap.Refused, match="layer of a container image"):
        hotswap.rewrite(tar({"manifest.json": b"[]", layer: tar({"a": B0})}))
    assert not hotswap.rewrite(tar({layer: tar({"a": alone(B0)})})).changed


def test_damage_is_named_only_where_there_is_code(tmp_path):
    for name, contents in {"code": gzip.compress(B0), "text": b"text" * 999}.items():
        whole = tar({"first": b"a", "second": contents})
        (tmp_path / f"{name}-flipped").write_bytes(flipped(whole, 0))
        (tmp_path / f"{name}-cut").write_bytes(whole[: 1536 + len(contents) - 9])
    found = {
        name: str(each) for name, each in hotswap.scan_tree(tmp_path).items() if isinstance(each, Exception)
    }
    assert found == {
        "code-cut": "the tar archive is cut short",
        "code-flipped": "the tar archive is damaged: the header at byte 0 has a wrong checksum",
    }


def test_a_layer_in_an_image_directory_is_left_and_named(tmp_path):
    layer = tmp_path / "blobs/sha256" / ("a" * 64)
    layer.parent.mkdir(parents=True)
    layer.write_bytes(original := gzip.compress(tar({"a": B0})))
    assert [each.status for each in hotswap.rewrite_tree(tmp_path).files] == ["refused"]
    assert layer.read_bytes() == original
