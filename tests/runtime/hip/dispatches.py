"""Runs a dispatch packet in the emulator, as the stepping that the device has. `dispatches.c` calls it."""

import ctypes
import os
import re
import struct
import sys
from ctypes import POINTER, c_uint8, c_uint16, c_uint32, c_uint64
from pathlib import Path

import numpy as np

from hotswap.elf import CodeObject
from hotswap.emulator import Fault
from hotswap.emulator.execution.hosted import run_loaded

FAULTED = 70  # the program's exit status
E_FLAGS, GFX1201, GFX1250 = 48, 0x4E, 0x49


class Packet(ctypes.Structure):
    _fields_ = (
        ("header", c_uint32),
        ("block", c_uint16 * 3),
        ("work_items", c_uint32 * 3),
        ("scratch_bytes", c_uint32),
        ("lds_bytes", c_uint32),
        ("descriptor", c_uint64),
        ("kernargs", c_uint64),
    )


class Dispatch(ctypes.Structure):
    _fields_ = (
        ("packet", POINTER(Packet)),
        *((name, c_uint64) for name in ("gpu", "file", "file_size", "load_base", "allocation_count")),
        ("allocations", POINTER(c_uint64 * 2)),
    )


def view(address, size):
    return np.frombuffer((c_uint8 * size).from_address(address), np.uint8)


def stepping_of(gpu):
    properties = Path(os.environ["PRETEND_TOPOLOGY"], f"nodes/{gpu + 1}/properties").read_text()
    revision = int(re.search(r"^capability (\d+)", properties, re.MULTILINE)[1]) >> 22 & 0xF
    return "b0" if revision else "a0"


def serve(address):
    dispatch = Dispatch.from_address(address)
    packet = dispatch.packet.contents
    file, stepping = bytearray(view(dispatch.file, dispatch.file_size)), stepping_of(dispatch.gpu)
    if file[E_FLAGS] == GFX1201:  # HIP's own kernels, which are not under test
        file[E_FLAGS], stepping = GFX1250, "b0"
    grid, partial = np.divmod(packet.work_items, packet.block)
    assert not partial.any(), "the emulator runs whole workgroups only"
    static_lds, _, kernarg_size = struct.unpack_from("<3I", view(packet.descriptor, 12))
    allocations = dispatch.allocations[: dispatch.allocation_count]
    try:
        run_loaded(
            CodeObject(file),
            dispatch.load_base,
            packet.descriptor,
            grid=grid.tolist(),
            block=list(packet.block),
            kernargs=ctypes.string_at(packet.kernargs, kernarg_size),
            allocations={start: view(start, size) for start, size in allocations},
            stepping=stepping,
            lds_bytes=packet.lds_bytes - static_lds,
        )
    except Fault as fault:
        print(f"fault as {stepping}: {fault}", file=sys.stderr, flush=True)
        os._exit(FAULTED)
