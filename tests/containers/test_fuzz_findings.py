"""What the harnesses in `fuzz/` have found, each reduced to its cause."""

import struct

import pytest

from hotswap.containers.hosts import host

SHT_NULL, SHT_STRTAB, SHT_NOBITS = 0, 3, 8


def host_without_stored_bundles(kind, declared_size):
    names = b"\0.hip_fatbin\0.shstrtab\0\0"
    start = 64 + len(names)
    header = struct.pack("<16sHHIQQQI6H", b"\x7fELF\2\1\1", 3, 62, 1, 0, 0, start, 0, 64, 56, 0, 64, 3, 2)
    fatbin = struct.pack("<IIQQQQIIQQ", 1, kind, 2, 4096, 64, declared_size, 0, 0, 4096, 0)
    strings = struct.pack("<IIQQQQIIQQ", 13, SHT_STRTAB, 0, 0, 64, len(names), 0, 0, 1, 0)
    return header + names + bytes(64) + fatbin + strings


@pytest.mark.parametrize("kind", [SHT_NULL, SHT_NOBITS])
@pytest.mark.parametrize("declared_size", [1 << 20, 1 << 62, (1 << 64) - 1])
def test_a_fatbin_section_that_is_not_in_the_file_is_not_filled_to_its_declared_size(kind, declared_size):
    data = host_without_stored_bundles(kind, declared_size)
    container = host.Host(data, host.read_sections(memoryview(data)))
    assert b"".join(container.rebuild({})) == data
