"""Atomic operations on global memory and LDS. Lanes take their turns in ascending order."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotswap import lazy
from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.semantics.memory.transfers import (
    Locate,
    active_lanes,
    data_type,
    read_registers,
    write_registers,
)
from hotswap.emulator.wave import Wave
from hotswap.isa import Vgpr

_OPERATION = re.compile(r"(?:ds|\w+_atomic)_(?:pk_)?(\w+?)(?:_rtn)?_(?:[biuf]|bf)\d+")

# From the value in memory and the instruction's data, to the new value in memory.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "swap": lambda old, data: data,
    "storexchg": lambda old, data: data,
    "add": np.add,
    "sub": np.subtract,
    "rsub": lambda old, data: data - old,
    "min": np.minimum,
    "max": np.maximum,
    "min_num": np.fmin,
    "max_num": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "cond_sub": lambda old, data: np.where(old >= data, old - data, old),
    "sub_clamp": lambda old, data: old - np.minimum(old, data),
    "cmpswap": lambda old, data, expected: np.where(old == expected, data, old),
    "cmpstore": lambda old, data, expected: np.where(old == expected, data, old),
    "mskor": lambda old, mask, data: old & ~mask | data,
}


def atomic(name: str, target: Vgpr | None, sources: Sequence[Vgpr], locate: Locate) -> Action | None:
    """`target`, if there is one, receives the old values."""
    match = _OPERATION.fullmatch(name)
    if not match or match[1] not in _FUNCTIONS:
        return None
    function, (kind, size) = _FUNCTIONS[match[1]], data_type(name)
    element = _element(kind, 2 if "_pk_" in name else size)

    def run(wave: Wave) -> None:
        if not len(lanes := active_lanes(wave)):
            return
        memory, addresses = locate(wave, lanes)
        data = np.hstack([read_registers(wave, source, lanes) for source in sources])
        arguments = data.view(element).reshape(len(lanes), data.shape[1] // size, -1)
        old = np.empty((len(lanes), size), np.uint8)
        is_apart = bool((np.diff(np.sort(addresses)) >= size).all())
        for turn in [slice(None)] if is_apart else [slice(lane, lane + 1) for lane in range(len(lanes))]:
            old[turn] = memory.read(addresses[turn], size)
            with np.errstate(all="ignore"):
                new = function(old[turn].view(element), *arguments[turn].swapaxes(0, 1))
            memory.write(addresses[turn], np.ascontiguousarray(new, element).view(np.uint8))
        if target:
            write_registers(wave, target.part(0, size // 4), lanes, old)

    return run


def _element(kind: str, size: int) -> np.dtype[Any]:
    if kind == "bf":
        element: np.dtype[Any] = np.dtype(lazy.ml_dtypes.bfloat16)
        return element
    return np.dtype(f"<{kind.replace('b', 'u')}{size}")
