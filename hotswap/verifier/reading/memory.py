"""A memory in which every address is valid and holds seeded noise, so that any register can be an address."""

import numpy as np
from numpy.typing import NDArray


class ModelMemory:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.written: dict[int, int] = {}
        self.reads: list[tuple[int, ...]] = []

    def read(self, addresses: NDArray[np.uint64], size: int) -> NDArray[np.uint8]:
        self.reads.append((size, *addresses.tolist()))
        each = _each_byte(addresses, size)
        mixed = (each ^ np.uint64(self.seed)) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
        data: NDArray[np.uint8] = (mixed >> np.uint64(56)).astype(np.uint8)
        if self.written:
            pairs = zip(each.ravel().tolist(), data.ravel().tolist(), strict=True)
            data = np.array([self.written.get(*pair) for pair in pairs], np.uint8).reshape(data.shape)
        return data

    def write(self, addresses: NDArray[np.uint64], data: NDArray[np.uint8]) -> None:
        each = _each_byte(addresses, data.shape[1])
        self.written.update(zip(each.ravel().tolist(), data.ravel().tolist(), strict=True))


def _each_byte(addresses: NDArray[np.uint64], size: int) -> NDArray[np.uint64]:
    return (addresses.astype(np.uint64)[:, None] + np.arange(size, dtype=np.uint64)).astype(np.uint64)
