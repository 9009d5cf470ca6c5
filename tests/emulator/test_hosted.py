"""Running an image that is loaded already, on raw argument bytes and the host's addresses."""

import io
import struct

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import support
from hotswap import BadInput
from hotswap.elf import CodeObject
from hotswap.emulator import Fault
from hotswap.emulator.execution.hosted import run_loaded

IMAGE, VALUES, OUTPUT = 0x7F00_0000_0000, 0x7F00_0010_0000, 0x7F00_0020_0000
POINTERS = struct.pack("<2Q", VALUES, OUTPUT)


class Process:
    """It has loaded `direct`, which stores 2 * (values[lane] + values[32 + lane]) + 1 by way of its stack."""

    def __init__(self):
        self.data = support.fixture("calls")
        file = ELFFile(io.BytesIO(self.data))
        self.image = np.zeros(1 << 16, np.uint8)
        for segment in file.iter_segments("PT_LOAD"):
            self.image[segment["p_vaddr"] :][: segment["p_filesz"]] = list(segment.data())
        self.symbols = {
            each.name: each["st_value"] for each in file.get_section_by_name(".dynsym").iter_symbols()
        }
        self.values, self.output = np.arange(64, dtype=np.int32) ** 2, np.zeros(32, np.int32)
        self.expected = (2 * (self.values[:32] + self.values[32:]) + 1).tolist()
        self.allocations = {IMAGE: self.image, VALUES: self.values.view("u1"), OUTPUT: self.output.view("u1")}

    def run(self, kernargs=POINTERS, symbol="direct.kd"):
        code_object = CodeObject(self.data)
        size = code_object.kernels.descriptor(code_object.kernels.index("direct")).kernarg_size
        return run_loaded(
            code_object,
            IMAGE,
            IMAGE + self.symbols[symbol],
            grid=[1],
            block=[32],
            kernargs=kernargs and kernargs.ljust(size, b"\0"),
            allocations=self.allocations,
            stepping="b0",
        )


@pytest.fixture
def process():
    return Process()


def test_results_land_in_the_hosts_memory(process):
    process.run()
    assert process.output.tolist() == process.expected


def test_one_access_may_reach_several_allocations(process):
    output = process.allocations[OUTPUT]
    process.allocations |= {OUTPUT: output[:40], OUTPUT + 40: output[40:]}
    process.run()
    assert process.output.tolist() == process.expected


def test_code_comes_from_the_image_and_not_the_file(process):
    process.image[process.symbols["direct"] :][:4].view(np.uint32)[:] = support.words("s_endpgm")
    assert process.run().instructions == 1
    assert not process.output.any()


@pytest.mark.parametrize("output", [0, OUTPUT - 4, OUTPUT + 4])
def test_access_outside_the_allocations_faults(process, output):
    with pytest.raises(Fault, match="outside every allocation"):
        process.run(struct.pack("<2Q", VALUES, output))


def test_bad_dispatch_is_refused(process):
    with pytest.raises(BadInput, match="bytes of arguments, not 0"):
        process.run(b"")
    with pytest.raises(BadInput, match="no kernel's descriptor"):
        process.run(symbol="direct")
    process.allocations[IMAGE] = process.image[:256]
    with pytest.raises(BadInput, match="no allocation holds the image"):
        process.run()
    process.allocations[OUTPUT + 4] = process.image
    with pytest.raises(BadInput, match="overlaps"):
        process.run()
