"""Which function each instruction belongs to."""

import numpy as np

from hotswap.elf import CodeObject
from hotswap.isa import Code
from hotswap.rewriter.analysis.control.text import Text
from hotswap.rewriter.arrays import Indices, distinct, find, flagged


class Functions:
    """Divides the code at function symbols and section starts, since symbol sizes are often 0."""

    def __init__(self, code_object: CodeObject, text: Text, code: Code) -> None:
        self._symbols, self._text = code_object.functions, text
        named = text.positions(self._symbols.addresses)
        self.starts = distinct(named[named >= 0], text.section_starts)
        self.addresses = text.addresses(self.starts)
        self.firsts: Indices = np.searchsorted(code.starts, self.starts)
        self.ends: Indices = np.append(self.firsts[1:], len(code))
        self.symbol_rows = find(self._symbols.addresses, self.addresses)
        self.is_named = self.symbol_rows >= 0
        self.sizes: Indices = np.append(self._symbols.sizes, 0)[self.symbol_rows]
        self.of_kernels = self.at(code_object.kernels.entries)
        self.is_kernel = flagged(self.of_kernels, len(self))
        self.is_exported = np.append(self._symbols.exported, False)[self.symbol_rows] & ~self.is_kernel

    def __len__(self) -> int:
        return len(self.starts)

    def of(self, instructions: Indices) -> Indices:
        return np.searchsorted(self.firsts, instructions, "right") - 1

    def at(self, addresses: Indices) -> Indices:
        return np.searchsorted(self.addresses, addresses, "right") - 1

    def name(self, function: int) -> str:
        row = int(self.symbol_rows[function])
        return self._symbols.name(row) if row >= 0 else f"code at {self.addresses[function]:#x}"
