"""Compares the addresses that the two programs compute from the program counter.

Invariant: an instruction is among the *steps* only once the result of its whole sequence has been compared,
so the walk may pass over it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hotswap.isa import SCC_BIT, Literal, encode, op
from hotswap.verifier.reading.addresses import Computed, Use
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.observers import observers
from hotswap.verifier.replacements.sites import Mismatch, Sites


class Prefetch(NamedTuple):
    instruction: int  # in the original
    old_target: int
    new_target: int


class Moved(NamedTuple):
    """An address of code that has another value in the rewrite, which is right only if nothing can tell."""

    before: Computed
    address: int

    def describe(self) -> str:
        return f"it led to the address {self.before.address:#x}, and now leads to {self.address:#x}"


class PcValues:
    def __init__(self, old: Control, new: Control, sites: Sites) -> None:
        self.old, self.new, self._sites = old, new, sites
        self._old, self._new = old.image, new.image
        self.prefetches: list[Prefetch] = []
        self.moved: dict[int, Moved] = {}  # by s_get_pc_i64
        self.new_targets: dict[int, int] = {}  # by the original's jump or call
        self.old_steps: set[int] = set()
        self.new_steps: set[int] = set()

    def note_prefetch(self, old: int, new: int, old_base: int, new_base: int) -> None:
        before, after = self._old.instruction(old), self._new.instruction(new)
        if before.replace(offset=0) != after.replace(offset=0):
            raise Mismatch(f"{before} has become {self._new.describe(new)}")
        self.prefetches.append(
            Prefetch(old, old_base + before.modifier("offset"), new_base + after.modifier("offset"))
        )

    def compare(self, old: int, new: int) -> Sequence[int]:
        """For two `s_get_pc_i64`. Returns the original's instructions that the walk must now pass over."""
        before, after = self.old.addresses.computed(old), self.new.addresses.computed(new)
        is_unmoved = self._old.addresses[old] == self._new.addresses[new]
        # A trampoline among the instructions hides the rest of them from the new reading.
        is_cut_short = after.user in self.new.glue and after.use != Use.TRANSFER
        is_same = not before.prefetches and before.address == after.address
        is_same &= before.steps == tuple(step - new + old for step in after.steps)
        if is_unmoved and (is_cut_short or is_same):
            return ()
        if self._is_put_back(old, new, after.steps):
            self.new_steps.add(new + 1)
            return ()
        if len(before.prefetches) != len(after.prefetches):
            raise Mismatch("the address that it computes is no longer prefetched from as often")
        for pair in zip(before.prefetches, after.prefetches, strict=True):
            self.note_prefetch(*pair, before.address, after.address)
        if before.prefetches and before.address != after.address:
            self._sites.spare(before.prefetches[-1] + 1, (), before.pair.mask, 0)
        elif before.address != after.address:
            self.moved[old] = Moved(before, after.address)
            if before.use == Use.TRANSFER:
                self.new_targets[before.user] = after.address
            elif before.use != Use.KEPT or self._old.is_data(before.address):
                raise Mismatch(self.moved.pop(old).describe())
        if (before.written | after.written) >> SCC_BIT & 1:
            self._sites.spare(max((old, *before.steps)) + 1, (), 1 << SCC_BIT, 0)
        self.old_steps.update(before.steps, before.prefetches)
        self.new_steps.update(after.steps, after.prefetches)
        return (*before.steps, *before.prefetches)

    def observed_changes(self) -> Iterator[tuple[int, Mismatch]]:
        lasts = {max((index, *moved.before.steps)): index for index, moved in self.moved.items()}
        pairs = {last: self.moved[index].before.pair for last, index in lasts.items()}
        for last, reader in observers(self.old, pairs).items():
            change = self.moved[lasts[last]].describe()
            yield lasts[last], Mismatch(f"{change}, which {self._old.describe(reader)} reads")

    def _is_put_back(self, old: int, new: int, steps: Sequence[int]) -> bool:
        """Whether the next instruction gives the pair its old value, so that the rest can recur as it was."""
        before = self.old.addresses.computed(old)
        if before.use == Use.TRANSFER or before.prefetches or new + 1 not in steps:
            return False
        distance = Literal((self._old.end_of(old) - self._new.end_of(new)) % (1 << 64), 2)
        return self._new.words(new + 1) == tuple(encode(op.s_add_nc_u64(before.pair, before.pair, distance)))
