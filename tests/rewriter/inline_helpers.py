"""Kernels that add to v3 as they go and store it at the end, so that a wrong turn changes the result."""

import struct

import numpy as np
from rewriter.helpers import SITE, elf, symbols

import hotswap
import support
from hotswap.emulator import launch
from support.trace import assert_verifies, lines

POLICY = "cautious"  # under which a SITE gains both an access and a wait
GROWTH = 3  # words, for each SITE
START = ["s_load_b64 s[2:3], s[0:1], 0", "v_mov_b32 v2, 0", "v_mov_b32 v3, 0", "s_wait_kmcnt 0"]
FINISH = ["s_wait_dscnt 0", "global_store_b32 v2, v3, s[2:3]", "s_endpgm"]
RETURN = "s_set_pc_i64 s[30:31]"


def repeat(count, *code):
    return [f".rept {count}", *code, ".endr"]


def padding(count):
    return repeat(count, "s_code_end")


def add(amount):
    return f"v_add_nc_u32 v3, {amount}, v3"


def kernel(name, *code):
    return [f".kernel {name}", START, *code, FINISH]


def outgrown(name, *code):
    """A kernel that grows by more than the padding that alignment can leave after it."""
    return kernel(name, repeat(22, SITE), *code)


LAST = kernel("last", add(9))  # so that the function before it cannot simply grow


def address_of(target, label, pair="s[4:5]"):
    return [f"s_get_pc_i64 {pair}", f"{label}: s_add_nc_u64 {pair}, {pair}, {{{target} - {label}}}"]


def call(target, label):
    return [address_of(target, label), "s_swap_pc_i64 s[30:31], s[4:5]"]


def build(*source, **options):
    return support.build(lines(*source), **{"lds": 64, "args": ("pointer",), "sgprs": 106} | options)


def run(data, name, stepping):
    result = np.zeros(1, np.uint32)
    launch(data, name, args=[result], stepping=stepping)
    return int(result[0])


def rewritten(data, results=None, placement="inline", **options):
    """Rewrite and verify. `results` gives what some kernels must store, both before and after."""
    options = {"policy": POLICY} | options
    result = hotswap.rewrite(data, placement=placement, **options)
    assert_verifies(data, result.data)
    assert not hotswap.scan(result.data, **options).needs_rewrite
    assert hotswap.rewrite(result.data, placement=placement, **options).data == result.data
    for name, expected in (results or {}).items():
        assert (run(data, name, "b0"), run(result.data, name, "a0")) == (expected, expected), name
    return result


def reported(result, name):
    (found,) = (each for each in result.report["kernels"] if each["name"] == name)
    return found


def has_moved(result, name):
    return reported(result, name)["address_after"] != reported(result, name)["address_before"]


def offset_of(data, address):
    (offset,) = elf(data).address_offsets(address)
    return offset


def entry(data, name):
    """Where the kernel's descriptor leads."""
    descriptor = symbols(data)[f"{name}.kd"]["st_value"]
    return descriptor + struct.unpack_from("<q", data, offset_of(data, descriptor) + 16)[0]
