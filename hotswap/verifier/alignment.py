"""Walks the two programs side by side, along every path from every entry.

Each instruction of the original must recur in order, or be replaced by instructions that are shown to do the
same. Between them the new program may only wait, jump, or write registers that are dead. Since replacements
restore the bank mode, and the instructions that set it recur, both programs are in the same mode throughout.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile
from typing import NamedTuple

from hotswap.elf import CodeObject
from hotswap.isa import SCC_BIT, Literal, encode, op, opcode_mask
from hotswap.verifier.reading.addresses import Use
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import Kind, decoded
from hotswap.verifier.reading.registers import waited_for, writes_of
from hotswap.verifier.replacements.equivalence import Words
from hotswap.verifier.replacements.sites import Lookahead, Mismatch, Sites
from hotswap.verifier.verdict import Failure, failure_at

IS_FILLER = opcode_mask(r"[sv]_nop|s_wait_(\w+cnt|alu|idle)|s_delay_alu")
MAY_BE_DROPPED = opcode_mask("s_clause|s_sethalt")
ONLY_WRITES_REGISTERS = opcode_mask("[sv]_(mov_b(32|64)|readlane_b32)")
V_NOP = (0x7E000000,)
ENTRY_PREFETCH = (0xEE174000, 0x00040000, 0)  # only a hint, which may open a kernel
CHUNK = 128  # instructions compared at once
MOST_SKIPPED = 4096
PROGRESS_STEP = 20_000  # instructions

Progress = Callable[[int, int], None]


class Run(NamedTuple):
    """`length` instructions of the original that lie, one after another, from `new` on."""

    old: int
    new: int
    length: int


class Change(NamedTuple):
    """The new instructions that take the place of an original one or, if it is kept, that come before it."""

    new: Sequence[int]
    is_kept: bool


class Prefetch(NamedTuple):
    instruction: int  # in the original
    old_target: int
    new_target: int


class Alignment:
    def __init__(self, old: Control, new: Control, progress: Progress | None) -> None:
        self.old, self.new = old, new
        self._progress, self._done, self._total = progress, 0, old.visited.count(1)
        self._old, self._new = old.image, new.image
        self.sites = Sites(old)
        self.changes: dict[int, Change] = {}
        self.runs: list[Run] = []
        self.prefetches: list[Prefetch] = []
        self.failures: list[Failure] = []
        self.unchecked: list[Failure] = []
        self._seen: set[tuple[int, int]] = set()
        self._pending: list[tuple[int, int, Sequence[int]]] = []
        # The arithmetic of address sequences that have moved, which is checked by its result.
        self._old_steps: set[int] = set()
        self._new_steps: set[int] = set()
        self._kernel_starts = {old.land(entry, set())[0] for entry in old.kernels}
        # The original's own opening prefetch is matched with the first of two.
        self._kernel_starts |= {
            i + 1 for i in self._kernel_starts if i >= 0 and self._old.words(i) == ENTRY_PREFETCH
        }
        self._stops = bytearray(self._old.is_special)
        for label in old.labels:
            self._stops[label] = 1

    @classmethod
    def of(cls, before: CodeObject, after: CodeObject, progress: Progress | None = None) -> "Alignment":
        """The two objects must have the same kernels."""
        old = Control.of(before, seek_orphans=True)
        new = Control.of(
            after, [old.image.addresses[index] for index in sorted(old.taken)], seek_orphans=False
        )
        # Whatever can be entered through a pointer must still work from its old address.
        pointed_at = sorted(old.taken | old.opaque | (old.functions - old.kernels))
        entries = [(index, old.image.addresses[index]) for index in pointed_at]
        for entry, moved in zip(before.kernels.entries.tolist(), after.kernels.entries.tolist(), strict=True):
            entries.append((old.image.containing(entry), moved))
        alignment = cls(old, new, progress)
        alignment._walk(entries)
        return alignment

    def _tick(self, instructions: int) -> None:
        self._done += instructions
        if self._progress and self._done % PROGRESS_STEP < instructions:
            self._progress(min(self._done, self._total), self._total)

    def _walk(self, entries: Sequence[tuple[int, int]]) -> None:
        for old, address in entries:
            try:
                self._pair(old, address, None)
            except Mismatch as mismatch:
                self._record(old, mismatch)
            while self._pending:
                self._follow(*self._pending.pop())

    def _record(self, old: int, mismatch: Mismatch) -> None:
        (self.unchecked if mismatch.is_unchecked else self.failures).append(
            failure_at(self._old, old, mismatch.reason)
        )

    def _pair(self, old: int, address: int, source: int | None) -> None:
        new = self._new.index_at(address)
        if new is None:
            raise Mismatch(f"the new code leads to {address:#x}, where no instruction starts")
        self._pending.append((old, new, self.old.predecessors(old) if source is None else [source]))

    def _pair_addresses(self, old_address: int, new_address: int, source: int | None) -> None:
        old = None if self._old.is_data(old_address) else self._old.index_at(old_address)
        if old is not None:
            self._pair(old, new_address, source)
        elif new_address != old_address:
            raise Mismatch(f"it named the address {old_address:#x}, and now names {new_address:#x}")

    def _follow(self, old: int, new: int | None, previous: Sequence[int]) -> None:
        try:
            while new is not None:
                if (
                    self._stops[old]
                    or self._new.is_special[new]
                    or old in self._old_steps
                    or new in self._new_steps
                ):
                    if (landing := self._after_jumps(old, new, previous)) is None:
                        return
                    old, new, previous = landing
                    if (old, new) in self._seen:
                        return
                    self._seen.add((old, new))
                if length := self._common_length(old, new):
                    self.runs.append(Run(old, new, length))
                    new += length
                else:
                    length, new = 1, self._step(old, new, previous)
                self._tick(length)
                old += length
                previous = (old - 1,)
        except Mismatch as mismatch:
            self._record(old, mismatch)

    def _common_length(self, old: int, new: int) -> int:
        """How many plain instructions are the same, up to the next place that needs attention."""
        if self._old.is_special[old]:
            return 0
        end = self._stops.find(1, old + 1, old + CHUNK)
        end = old + CHUNK if end < 0 else end
        starts, new_start = self._old.starts, 4 * self._new.starts[new]
        before = self._old.raw[4 * starts[old] : 4 * starts[end]]
        after = self._new.raw[new_start : new_start + len(before)]
        if before != after:
            difference = int.from_bytes(before, "little") ^ int.from_bytes(after, "little")
            first_word = starts[old] + ((difference & -difference).bit_length() - 1) // 32
            end = (
                self._old.containing(self._old.addresses[old] + 4 * (first_word - starts[old]))
                if difference
                else old
            )
        return end - old

    def _after_jumps(
        self, old: int, new: int, previous: Sequence[int]
    ) -> tuple[int, int, Sequence[int]] | None:
        """Jumps do no work, so each side takes its own. None if both go round for ever, or leave the code."""
        old_landing, old_written, last = self.old.land(old, self._old_steps)
        new_landing, new_written, _ = self.new.land(new, self._new_steps)
        if old_landing < 0 or new_landing < 0:
            if old_landing != new_landing:
                raise Mismatch("a jump on this path no longer leads to the same code")
            return None
        # Where nothing has moved, the original's own long branch leaves the same address in its pair.
        is_same = self._old.addresses[old_landing] == self._new.addresses[new_landing]
        if written := old_written ^ new_written if is_same else old_written | new_written:
            self.sites.spare(old_landing, previous, written, new_written & ~old_written)
        return old_landing, new_landing, previous if last is None else (last,)

    def _step(self, old: int, new: int, previous: Sequence[int]) -> int | None:
        """Account for one instruction of the original. Returns where the new code goes on, if it does."""
        words, is_special = self._old.words(old), self._old.is_special[old]
        lead: list[int] = []
        leftovers, unguarded, may_replay = 0, 0, True
        for _ in range(MOST_SKIPPED):
            opcode = self._new.opcodes[new]
            if not is_special and self._new.words(new) == words:
                try:
                    if leftovers:
                        self.sites.spare(old, previous, leftovers, unguarded)
                except Mismatch:
                    if self.sites.is_replaceable(old):
                        break
                    raise
                self._keep(old, new, lead)
                return new + 1
            if IS_FILLER[opcode] or ONLY_WRITES_REGISTERS[opcode]:
                written = 0 if IS_FILLER[opcode] else self._leftover(old, new)
                may_replay &= waited_for(self._new.instruction(new)).get("xcnt") != 0
                leftovers, unguarded = leftovers | written, unguarded | written * may_replay
                lead.append(new)
                new += 1
                continue
            if self._new.words(new) == ENTRY_PREFETCH and old in self._kernel_starts:
                lead.append(new)
                new += 1
                continue
            landing, written, _ = self.new.land(new, self._new_steps)
            if landing == new or landing < 0:
                break
            if written:
                self.sites.spare(old, previous, written, written)
            new = landing
        if is_special:
            if leftovers:
                self.sites.spare(old, previous, leftovers, leftovers)
            self._keep(old, new, lead)
            return self._transfer(old, new)
        if MAY_BE_DROPPED[self._old.opcodes[old]]:
            return self._drop(old, lead, new)
        if not self.sites.is_replaceable(old):
            is_skipped = (IS_FILLER | ONLY_WRITES_REGISTERS)[self._old.opcodes[old]]
            found = lead[0] if lead and is_skipped else new
            raise Mismatch(f"A0 runs it as it is, but the new code has {self._describe(found)} in its place")
        taken: list[int] = []
        length = self.sites.replacement_length(old, previous, Lookahead([], self._ahead(lead, new, taken)))
        self.runs.append(Run(old, taken[0], 1))
        last = taken[length - 1]
        lead = lead[: lead.index(last) + 1] if last in lead else [*lead, *range(new, last + 1)]
        self.changes[old] = Change(lead, is_kept=False)
        return last + 1

    def _describe(self, new: int) -> str:
        return f"{self._new.instruction(new)} at {self._new.addresses[new]:#x}"

    def _keep(self, old: int, new: int, lead: list[int]) -> None:
        self.runs.append(Run(old, new, 1))
        if lead:
            self.changes[old] = Change(lead, is_kept=True)

    def _leftover(self, old: int, new: int) -> int:
        """A replacement may end by restoring a register that turns out to be dead."""
        written = 0
        for mode in self.sites.settings.banks.at(old):
            written |= writes_of(decoded(self._new.words(new), mode)[1])
        return written

    def _drop(self, old: int, lead: list[int], new: int) -> int:
        """The instruction is gone. Go on from just after the s_nop that took its place, if there is one."""
        image = self._new
        idle = takewhile(lambda i: IS_FILLER[image.opcodes[i]] or image.words(i) == ENTRY_PREFETCH, lead)
        nop = next((index for index in idle if image.name(index) == "s_nop"), None)
        self.changes[old] = Change(lead[: lead.index(nop) + 1] if nop is not None else (), is_kept=False)
        return nop + 1 if nop is not None else lead[0] if lead else new

    def _ahead(self, lead: list[int], new: int, taken: list[int]) -> Iterator[Words]:
        """The straight run of new instructions, less the padding, which the hazard check sees to."""
        for index in (index for part in (lead, count(new)) for index in part):
            if self._new.is_special[index]:
                return
            if (words := self._new.words(index)) != V_NOP and not (words == ENTRY_PREFETCH and index in lead):
                taken.append(index)
                yield words

    def _transfer(self, old: int, new: int) -> int | None:
        before, after, kind = self._old, self._new, self._old.kinds[old]
        call, new_call = self.old.addresses.jump(old), self.new.addresses.jump(new)
        if call and new_call and kind == Kind.CALL and call.link == new_call.link:
            if new_call.written:
                self.sites.spare(old, (), new_call.written, 0)
            self._pair_addresses(call.address, new_call.address, old)
            self._pair(old + 1, after.end_of(new_call.instructions[-1]), None)
            return None
        if kind == Kind.PADDING and after.kinds[new] == Kind.PADDING:
            return None
        is_relative = kind in (Kind.BRANCH, Kind.PREFETCH)
        if before.opcodes[old] != after.opcodes[new] or not (
            is_relative or before.words(old) == after.words(new)
        ):
            raise Mismatch(f"the new code has {self._describe(new)} in its place")
        if kind == Kind.BRANCH:
            self._pair_addresses(before.short_target(old), after.short_target(new), old)
        elif kind == Kind.GET_PC:
            self._compare_addresses(old, new)
        elif kind == Kind.PREFETCH:
            self._note_prefetch(old, new, before.end_of(old), after.end_of(new))
        elif (address := self.old.resolved.get(old)) is not None:
            self._pair_addresses(address, self.new.resolved.get(new, address), old)
        if kind == Kind.SWAP_PC:
            self._pair(old + 1, after.end_of(new), None)
            return None
        return new + 1 if old + 1 in self.old.edges[old] and kind not in (Kind.SET_PC, Kind.ADD_PC) else None

    def _note_prefetch(self, old: int, new: int, old_base: int, new_base: int) -> None:
        before, after = self._old.instruction(old), self._new.instruction(new)
        if before.replace(offset=0) != after.replace(offset=0):
            raise Mismatch(f"{before} has become {self._describe(new)}")
        self.prefetches.append(
            Prefetch(old, old_base + before.modifier("offset"), new_base + after.modifier("offset"))
        )

    def _compare_addresses(self, old: int, new: int) -> None:
        before, after = self.old.addresses.computed(old), self.new.addresses.computed(new)
        is_unmoved = self._old.addresses[old] == self._new.addresses[new]
        # A trampoline among the instructions hides the rest of them from the new reading.
        is_cut_short = after.user in self.new.glue and after.use != Use.TRANSFER
        is_same = not before.prefetches and before.address == after.address
        is_same &= before.steps == tuple(step - new + old for step in after.steps)
        if is_unmoved and (is_cut_short or is_same):
            return
        if self._is_put_back(old, new, after.steps):
            self._new_steps.add(new + 1)
            return
        if len(before.prefetches) != len(after.prefetches):
            raise Mismatch("the address that it computes is no longer prefetched from as often")
        for pair in zip(before.prefetches, after.prefetches, strict=True):
            self._note_prefetch(*pair, before.address, after.address)
        if before.prefetches and before.address != after.address:
            self.sites.spare(before.prefetches[-1] + 1, (), before.pair.mask, 0)
        # Edits may put the use of an address beyond where either reading looks.
        if (before.use == Use.TRANSFER) != (after.use == Use.TRANSFER) and before.address != after.address:
            raise Mismatch("the address that it computes is no longer used in the same way")
        if before.use != Use.TRANSFER and not before.prefetches and before.address != after.address:
            raise Mismatch(f"it led to the address {before.address:#x}, and now leads to {after.address:#x}")
        if (before.written | after.written) >> SCC_BIT & 1:
            self.sites.spare(max((old, *before.steps)) + 1, (), 1 << SCC_BIT, 0)
        self._old_steps.update(before.steps, before.prefetches)
        self._new_steps.update(after.steps, after.prefetches)
        for step in (*before.steps, *before.prefetches):
            self._stops[step] = 1

    def _is_put_back(self, old: int, new: int, steps: Sequence[int]) -> bool:
        """Whether the next instruction gives the pair its old value, so that the rest can recur as it was."""
        before = self.old.addresses.computed(old)
        if before.use == Use.TRANSFER or before.prefetches or new + 1 not in steps:
            return False
        distance = Literal((self._old.end_of(old) - self._new.end_of(new)) % (1 << 64), 2)
        return self._new.words(new + 1) == tuple(encode(op.s_add_nc_u64(before.pair, before.pair, distance)))
