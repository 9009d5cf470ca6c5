"""Lays out a kernel's arguments, from its metadata if it has any."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotswap.emulator.memory import AddressSpace
from hotswap.errors import BadInput, printable

Argument = NDArray[Any] | np.generic | int | float | bytes | None

MAX_KERNARG_BYTES = 1 << 20
_POINTER_SIZE = 8
_FLOATS = {4: "<f", 8: "<d"}


class Arguments:
    """`data` is the kernarg segment. `lds_bytes` grows by what pointers to LDS ask for."""

    def __init__(self, memory: AddressSpace, size: int, lds_bytes: int) -> None:
        self._memory = memory
        self.data = bytearray()
        self.lds_bytes = lds_bytes
        self._put(size, b"")

    def add_declared(self, values: Sequence[Argument], declared: Sequence[Mapping[str, Any]]) -> None:
        slots = [slot for slot in declared if not _kind(slot).startswith("hidden_")]
        if len(values) != len(slots):
            kinds = ", ".join(map(_describe, slots[:40])) or "none"
            hint = "; Triton adds two pointers, which may be null" if len(values) == len(slots) - 2 else ""
            raise BadInput(f"the kernel takes {len(slots)} arguments ({kinds}), not {len(values)}{hint}")
        for number, (value, slot) in enumerate(zip(values, slots, strict=True), 1):
            name, kind, (offset, size) = f"argument {number}", _kind(slot), _extent(slot)
            if kind == "global_buffer":
                self._put(offset, self._pointer(name, value))
            elif kind == "by_value":
                self._put(offset, _value(name, value, size))
            elif kind == "dynamic_shared_pointer":
                self._put(offset, _value(name, self._allocate_lds(name, value), size))
            else:
                raise BadInput(f"{name} is of kind {printable(kind)}, which the emulator does not model")

    def add_hidden(self, values: Mapping[str, int], declared: Sequence[Mapping[str, Any]]) -> None:
        """Those that have no value, such as the pointers to the runtime's services, stay zero."""
        for slot in declared:
            if (kind := _kind(slot)).startswith("hidden_"):
                offset, size = _extent(slot)
                self._put(offset, _value(printable(kind), values.get(kind.removeprefix("hidden_"), 0), size))

    def add_undeclared(self, values: Sequence[Argument]) -> None:
        """Each value follows the one before, aligned to its own size; bytes are not aligned."""
        offset = 0
        for number, value in enumerate(values, 1):
            name = f"argument {number}"
            if value is None or isinstance(value, np.ndarray):
                data = self._pointer(name, value)
            elif isinstance(value, np.generic | bytes):
                data = value.tobytes() if isinstance(value, np.generic) else value
            else:
                raise BadInput(f"{name} needs a type, such as a 32-bit integer: the kernel has no metadata")
            offset += 0 if isinstance(value, bytes) else -offset % max(len(data), 1)
            self._put(offset, data)
            offset += len(data)

    def add_laid_out(self, data: bytes) -> None:
        if len(data) < len(self.data):
            raise BadInput(f"the kernel takes {len(self.data)} bytes of arguments, not {len(data)}")
        self._put(0, data)

    def _put(self, offset: int, data: bytes) -> None:
        end = offset + len(data)
        if end > MAX_KERNARG_BYTES:
            raise BadInput(f"the kernel's arguments take more than {MAX_KERNARG_BYTES} bytes")
        self.data += bytes(max(end - len(self.data), 0))
        self.data[offset:end] = data

    def _pointer(self, name: str, value: Argument) -> bytes:
        if value is None or (isinstance(value, int | np.integer) and value == 0):
            return bytes(_POINTER_SIZE)
        if not isinstance(value, np.ndarray):
            raise BadInput(f"{name} is a pointer, so it must be an array or null, not {type(value).__name__}")
        if value.dtype.hasobject or not value.dtype.isnative or not value.flags.c_contiguous:
            raise BadInput(f"{name} must be a C-contiguous array of little-endian numbers")
        region = self._memory.add(name, np.asarray(value).reshape(-1).view(np.uint8))
        return region.base.to_bytes(_POINTER_SIZE, "little")

    def _allocate_lds(self, name: str, size: Argument) -> int:
        if not isinstance(size, int | np.integer) or size < 0:
            raise BadInput(f"{name} points to LDS, so it must be a number of bytes")
        address = self.lds_bytes + -self.lds_bytes % 16
        self.lds_bytes = address + int(size)
        return address


def _kind(slot: Mapping[str, Any]) -> str:
    return str(slot.get(".value_kind", "by_value"))


def _describe(slot: Mapping[str, Any]) -> str:
    return f"{slot.get('.size')} bytes" if _kind(slot) == "by_value" else "pointer"


def _extent(slot: Mapping[str, Any]) -> tuple[int, int]:
    offset, size = slot.get(".offset", -1), slot.get(".size", -1)
    if not (0 <= offset <= MAX_KERNARG_BYTES and 0 <= size <= MAX_KERNARG_BYTES):
        raise BadInput("the metadata gives an argument no usable offset or size")
    return offset, size


def _value(name: str, value: Argument, size: int) -> bytes:
    try:
        if isinstance(value, int | np.integer):
            return int(value).to_bytes(size, "little", signed=bool(value < 0))
        if isinstance(value, float) and size in _FLOATS:
            return struct.pack(_FLOATS[size], value)
    except OverflowError:
        raise BadInput(f"{name} does not fit in {size} bytes") from None
    data = value.tobytes() if isinstance(value, np.generic) else value
    if not isinstance(data, bytes) or len(data) != size:
        raise BadInput(f"{name} is a value of {size} bytes, which this {type(value).__name__} is not")
    return data
