import io
import re
import struct
import zipfile

import pytest
from containers.formats import B0, OBJECTS, SECOND, alone, faults, flipped, unzip

import hotswap
from hotswap import containers

MODULES = {path.stem: path.read_bytes() for path in sorted((OBJECTS.parent / "iree").glob("*.vmfb"))}


def images(data):
    """Found by their headers, each with the length that stands before it."""
    starts = [match.start() for match in re.finditer(b"\x7fELF", data)]
    return [data[start:][: struct.unpack_from("<I", data, start - 4)[0]] for start in starts]


@pytest.mark.parametrize("target", ["gfx1250", "gfx1250-strict"])
@pytest.mark.parametrize("name", ["hip", "amdgpu", "plain"])
def test_every_executable_is_rewritten(name, target):
    original = MODULES[name]
    expected = [hotswap.rewrite(each, target=target).data for each in images(original)]
    rewritten = hotswap.rewrite(original, target=target).data
    assert len(expected) == 3
    assert images(rewritten) == expected != images(original)
    assert [each for _, each in containers.objects(rewritten)] == expected
    assert faults(original, rewritten) == []
    assert not hotswap.rewrite(rewritten, target=target).changed


@pytest.mark.parametrize("name", ["hip", "amdgpu"])
def test_the_module_is_still_a_zip_file(name):
    before, after = unzip(MODULES[name]), unzip(hotswap.rewrite(MODULES[name]).data)
    assert list(after) == list(before)
    for member in list(after)[1:]:
        assert struct.unpack_from("<Q", after[member], 8)[0] + 64 == len(after[member])
        assert images(after[member]) == [hotswap.rewrite(*images(before[member])).data]


def test_an_embedded_segment_grows_and_pushes_the_external_one_along():
    rewritten = hotswap.rewrite(MODULES["embedded"]).data
    assert len(alone(SECOND)) > len(SECOND)
    flatbuffer, external = unzip(rewritten).values()
    assert (images(flatbuffer), external) == ([alone(SECOND)], alone(B0))
    assert [each for _, each in containers.objects(rewritten)] == [alone(SECOND), alone(B0)]
    assert faults(MODULES["embedded"], rewritten) == []


@pytest.mark.parametrize("text", [b"hal.device.id", b".text"])
def test_damage_is_not_given_a_fresh_checksum(text):
    with pytest.raises(hotswap.BadInput, match="CRC-32"):
        hotswap.rewrite(flipped(MODULES["hip"], MODULES["hip"].index(text)))


@pytest.mark.parametrize("text", [b"hal.command_buffer.dispatch", b"first_dispatch_0"])
def test_verify_finds_a_change_beside_the_images(text):
    rewritten = hotswap.rewrite(MODULES["plain"]).data
    assert faults(MODULES["plain"], flipped(rewritten, rewritten.index(text)))


@pytest.mark.parametrize("name", ["hip", "plain"])
def test_a_module_that_is_cut_short_matters_only_if_it_has_code(name):
    with pytest.raises(hotswap.BadInput, match="an IREE module is damaged"):
        hotswap.scan(MODULES[name][:-3000])
    assert not containers.recognises(MODULES["plain"][:1000])


def test_verify_finds_a_module_that_a_zip_tool_has_repacked():
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, contents in unzip(hotswap.rewrite(MODULES["hip"]).data).items():
            archive.writestr(name, contents)
    assert faults(MODULES["hip"], output.getvalue())
