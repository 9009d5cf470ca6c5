"""One reading of an object's code sections as instructions, whether or not they can run.

An instruction is named by its *index* in `code`. Nothing here says that a word is code and not data.
"""

import numpy as np

from hotswap.elf import CodeObject
from hotswap.errors import RefusedSite
from hotswap.isa import decode, opcode_mask, scan
from hotswap.rewriter.analysis.control.functions import Functions
from hotswap.rewriter.analysis.control.text import Text
from hotswap.rewriter.analysis.control.transfers import TRANSFERS, Transfer
from hotswap.rewriter.arrays import Flags, Indices, find, flagged, indices, looked_up

# All that most searches look for. They are a small part of any code, so they are picked out once.
NOTABLE = (Transfer.NONE < TRANSFERS) & (TRANSFERS < Transfer.FILL)
NOTABLE |= opcode_mask("UNKNOWN|s_(clause|set_vgpr_msb)|s_setreg.*|v_(wmma|swmmac|perm_pk16).*|global_inv")
# A look-up over the whole code is costly, so one table gives both the kind of transfer and this flag.
NOTABLE_FLAG = 16
KIND_AND_FLAG = np.where(NOTABLE, TRANSFERS + NOTABLE_FLAG, TRANSFERS).astype(np.uint8)


class Listing:
    def __init__(self, code_object: CodeObject, text: Text, forced_starts: Indices) -> None:
        """`forced_starts` are the positions at which an instruction is known to start."""
        self.object, self.text, self.forced_starts = code_object, text, forced_starts
        self.code = scan(text.words, forced_starts)
        self.functions = Functions(code_object, text, self.code)

        classes = looked_up(KIND_AND_FLAG, self.code.opcodes)
        self.kinds = classes & NOTABLE_FLAG - 1  # of transfer, for each instruction
        self._notable = np.flatnonzero(classes >= NOTABLE_FLAG)
        self._notable_opcodes = self.code.opcodes.take(self._notable)
        kinds = TRANSFERS.take(self._notable_opcodes)
        rows = np.flatnonzero(kinds != Transfer.NONE)
        self._transfers, self._transfer_kinds = self._notable.take(rows), kinds.take(rows)

        # A call of the very next instruction does exactly what s_get_pc_i64 does.
        calls = np.flatnonzero(self._transfer_kinds == Transfer.CALL)
        in_place = calls[self.code.branch_offset(self._transfers[calls]) == 0]
        self._transfer_kinds[in_place] = self.kinds[self._transfers[in_place]] = Transfer.GET_PC

    def address(self, instructions: Indices) -> Indices:
        return self.text.addresses(self.code.starts[instructions])

    def index_at(self, addresses: Indices) -> Indices:
        """-1 where no instruction starts."""
        return find(self.code.starts, self.text.positions(addresses))

    def index_around(self, positions: Indices) -> Indices:
        """The instruction that holds each word."""
        return np.searchsorted(self.code.starts, positions, "right") - 1

    def with_opcodes(self, opcodes: Flags) -> Indices:
        if (opcodes & ~NOTABLE).any():
            return np.flatnonzero(looked_up(opcodes, self.code.opcodes))
        return self._notable.compress(looked_up(opcodes, self._notable_opcodes))

    def of_kind(self, *kinds: int) -> Indices:
        """Padding is not listed."""
        return self._transfers.compress(flagged(indices(kinds), Transfer.FILL + 1).take(self._transfer_kinds))

    def is_data(self, addresses: Indices) -> Flags:
        """Whether a symbol says so."""
        starts, ends = np.sort(self.object.data_in_code, axis=0).T
        begun, ended = np.searchsorted(starts, addresses, "right"), np.searchsorted(ends, addresses, "right")
        is_data: Flags = begun > ended
        return is_data

    def refusal(self, index: int, reason: str, rule: str = "control-flow") -> RefusedSite:
        at = indices([index])
        name = self.functions.name(int(self.functions.of(at)[0]))
        instruction = str(decode(self.code.words_of(index)))
        return RefusedSite(name, int(self.address(at)[0]), instruction, reason, rule)
