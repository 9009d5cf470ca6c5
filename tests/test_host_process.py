"""A program that imports hotswap keeps its process as it was."""

import platform
import subprocess
import sys

import pytest

PROBE = """
import ctypes, gc, os, signal, sys
import numpy

class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "arena free fast mapped e f g h i j".split()]

libc = ctypes.CDLL(None)
libc.mallinfo.restype = MallocInfo

def maps_large_blocks():
    before = libc.mallinfo().mapped
    block = numpy.empty(24 << 20, numpy.uint8)
    kept.append(block)  # freeing it would itself retune malloc
    return libc.mallinfo().mapped > before

def state():
    return (
        maps_large_blocks(), dict(os.environ), gc.get_threshold(), gc.isenabled(), gc.get_freeze_count(),
        signal.getsignal(signal.SIGINT), sys.getrecursionlimit(), list(sys.path), numpy.geterr(),
    )

kept = []
before = state()
{action}
print(state() == before)
"""


def is_unchanged_by(action):
    return subprocess.check_output([sys.executable, "-c", PROBE.format(action=action)], text=True) == "True\n"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's mallinfo")
def test_importing_changes_nothing():
    assert is_unchanged_by("from hotswap import rewrite, verify, rewrite_tree, patches, compiler, emulator")
    assert not is_unchanged_by("bytes(31 << 20)"), "the probe must notice a retuned malloc"
