"""Small programs for the real runtime: `rocr_program.py NAME ARGUMENT...` runs the function of that name."""

import ctypes
import mmap
import os
import subprocess
import sys
import threading
from ctypes import byref, c_size_t, c_uint32, c_uint64
from pathlib import Path

ASIC_REVISION = 0xA012
hsa = ctypes.CDLL("libhsa-runtime64.so.1")


def gpus():
    agents = []
    visit = ctypes.CFUNCTYPE(c_uint32, c_uint64, c_size_t)(lambda agent, _: agents.append(agent) or 0)
    assert hsa.hsa_iterate_agents(visit, None) == 0
    return [c_uint64(agent) for agent in agents[1:]]  # The first is the CPU.


def load(buffer):
    reader, executable = c_uint64(), c_uint64()
    array = (ctypes.c_char * len(buffer)).from_buffer(buffer)
    assert hsa.hsa_code_object_reader_create_from_memory(array, c_size_t(len(array)), byref(reader)) == 0
    assert hsa.hsa_executable_create_alt(0, 0, b"", byref(executable)) == 0
    return hsa.hsa_executable_load_agent_code_object(executable, gpus()[0], reader, b"", None)


def load_mapped(path, offset):
    """As HIP loads an entry of a bundle. The mapping itself starts part of the way into the file."""
    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY, offset=mmap.PAGESIZE)
    print(load(memoryview(mapping)[int(offset) - mmap.PAGESIZE :]))


def load_during_a_miss(missing, cached):
    """The worker for `missing` waits for as long as the pipe `gate` is open."""
    thread = threading.Thread(target=lambda: print("miss", load(bytearray(Path(missing).read_bytes()))))
    thread.start()
    with open("gate", "w"):
        print("hit", load(bytearray(Path(cached).read_bytes())))
        os.remove("gate")
    thread.join()


def revisions():
    for gpu in gpus():
        revision = c_uint32()
        assert hsa.hsa_agent_get_info(gpu, ASIC_REVISION, byref(revision)) == 0
        print(revision.value)


def revisions_in_a_child():
    """As AITER asks rocminfo."""
    subprocess.run([sys.executable, __file__, "revisions"], check=True)


def set_tools(template):
    os.environ["HSA_TOOLS_LIB"] = template.format(os.environ["HSA_TOOLS_LIB"])


if __name__ == "__main__":
    assert hsa.hsa_init() == 0
    globals()[sys.argv[1]](*sys.argv[2:])
