import io
import struct
import zipfile

import pytest
from containers.formats import B0, GFX942, SECOND, alone, faults, flipped
from containers.stores import aks2

import hotswap

IMAGES = {"first": B0, "failed": b"", "other": GFX942, "last": SECOND}


def test_images_grow_and_the_directory_follows():
    rewritten = hotswap.rewrite(aks2(IMAGES)).data
    assert rewritten == aks2(IMAGES | {"first": alone(B0), "last": alone(SECOND)})
    assert faults(aks2(IMAGES), rewritten) == []
    assert not hotswap.rewrite(rewritten).changed


def test_verify_finds_a_kernel_under_another_name():
    assert "other than its members" in "".join(faults(aks2({"a": B0}), aks2({"b": alone(B0)})))


def with_number(at, value):
    return aks2(IMAGES)[:at] + struct.pack("<I", value) + aks2(IMAGES)[at + 4 :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (flipped(aks2(IMAGES), 500), "damaged"),
        (aks2(IMAGES)[:-1], "one whole xz stream"),
        (aks2(IMAGES) + b"more", "one whole xz stream"),
        (aks2(IMAGES)[:12], "cut short"),
        (with_number(4, 0xFFFFFFFF), "do not fill it"),
        (with_number(8, 3), "do not fill its directory"),
        (with_number(8, 1 << 30), "the limit is"),
        (with_number(12, 1 << 30), "directory is larger"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damage_is_named(data, cause):
    with pytest.raises(hotswap.BadInput, match=cause):
        hotswap.rewrite(data)


def test_stores_in_a_zip_file_stay_stored():
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr("signature", aks2({"kernel": B0}))
    with zipfile.ZipFile(io.BytesIO(hotswap.rewrite(output.getvalue()).data)) as archive:
        assert archive.read("signature") == aks2({"kernel": alone(B0)})
        assert archive.getinfo("signature").compress_type == zipfile.ZIP_STORED
