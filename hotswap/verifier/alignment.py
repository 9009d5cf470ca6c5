"""Walks the two programs side by side, along every path from every entry.

Invariant: whenever the walk pairs two instructions, the programs agree there on memory, on the bank mode and
on every register that the original may still read. To keep that, each instruction of the original must recur
in order, or be replaced by instructions that are shown to do the same. Between them the new program may only
wait, jump, or write registers that are dead.

`old` and `new` number the instructions of the two images. `previous` is what can run just before `old`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from hotswap.elf import CodeObject
from hotswap.verifier.fitness.errata import is_foreseen
from hotswap.verifier.gaps import IS_MOVE, Gap, Gaps
from hotswap.verifier.lockstep import Lockstep
from hotswap.verifier.pc_values import PcValues
from hotswap.verifier.reading.addresses import Use
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.image import Kind
from hotswap.verifier.replacements.sites import Lookahead, Mismatch, Sites
from hotswap.verifier.replacements.unforeseen import IS_FILLER, may_be_replaced
from hotswap.verifier.verdict import Failure, failure_at

SLEEP_FOREVER = 0x8000
CHUNK = 128  # instructions compared at once
MOST_SKIPPED = 4096
PROGRESS_STEP = 20_000  # instructions
STRAY_JUMP = "a jump on this path no longer leads to the same code"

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


class Position(NamedTuple):
    """A place at which the two programs agree."""

    old: int
    new: int
    previous: Sequence[int]


class Alignment:
    def __init__(self, old: Control, new: Control, progress: Progress | None) -> None:
        self.old, self.new = old, new
        self._progress, self._done, self._total = progress, 0, old.visited.count(1)
        self._old, self._new = old.image, new.image
        self.sites = Sites(old)
        self.changes: dict[int, Change] = {}
        self.every_change: list[tuple[int, Change]] = []  # Paths that meet may each bring their own.
        self.amended: set[int] = set()  # kept, but with a wider scope or a lower count
        self.runs: list[Run] = []
        self.pc_values = PcValues(old, new, self.sites)
        self.failures: list[Failure] = []
        self.unchecked: list[Failure] = []
        self._seen: set[tuple[int, int]] = set()
        self._rejoined: set[tuple[int, ...]] = set()
        self._pending: list[Position] = []
        self._call_targets: dict[int, set[int | None]] = defaultdict(set)  # by the rewrite's call
        self._old_steps, self._new_steps = self.pc_values.old_steps, self.pc_values.new_steps
        self._gaps = Gaps(old, new, self.sites, self._new_steps)
        # The original's instructions at which a bulk comparison must stop.
        self._stops = bytearray(self._old.is_special)
        for label in old.labels:
            self._stops[label] = 1

    @classmethod
    def of(cls, before: CodeObject, after: CodeObject, progress: Progress | None = None) -> "Alignment":
        """The two objects must have the same kernels."""
        old = Control.of(before)
        new = Control.of(after, old)
        # Whatever can be entered through a pointer must still work from its old address.
        pointed_at = sorted(old.taken | old.opaque | (old.functions - old.kernels))
        entries = [(index, old.image.addresses[index]) for index in pointed_at]
        alignment = cls(old, new, progress)
        alignment._walk([*entries, *alignment._pair_in_bulk()])
        for index, mismatch in alignment.pc_values.observed_changes():
            alignment._record(index, mismatch)
        if callees := dict(alignment._hidden_callees()):
            new.narrow(callees)
        return alignment

    def _pair_in_bulk(self) -> list[tuple[int, int]]:
        """Returns the entries of the kernels that are left to the walk."""
        lockstep = Lockstep(self.old, self.new, self.sites)
        for old, new in lockstep.splits():
            self._note(old, Change((new, new + 1), is_kept=False))
        self.runs += map(Run._make, lockstep.runs())
        self._tick(sum(run.length for run in self.runs))
        return lockstep.other_entries()

    def _hidden_callees(self) -> Iterator[tuple[int, int]]:
        """A trampoline hides the address of a call from the new reading, but the walk has followed it."""
        for call, (callee, *others) in self._call_targets.items():
            is_hidden = call in self.new.callees and self.new.callees[call] is None
            if is_hidden and not others and callee is not None and self.new.visited[callee]:
                yield call, callee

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
        self._pending.append(Position(old, new, self.old.predecessors(old) if source is None else [source]))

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
                        self._rejoin(old, new, previous)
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

    def _rejoin(self, old: int, new: int, previous: Sequence[int]) -> None:
        """Another path may have other work in flight, which bears on any new code where the paths meet."""
        if (self._old.is_special[old] and self._new.is_special[new]) or self._common_length(old, new):
            return
        if (old, new, *previous) not in self._rejoined:
            self._rejoined.add((old, new, *previous))
            self._step(old, new, previous)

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

    def _after_jumps(self, old: int, new: int, previous: Sequence[int]) -> Position | None:
        """Jumps do no work, so each side takes its own. None if both go round for ever, or leave the code."""
        before, after = self.old.land(old, self._old_steps), self.new.land(new, self._new_steps)
        if before.target is not None and not self._old.is_code(self._old.addresses[before.target]):
            return None  # the original runs off the end of its section, as an empty kernel does
        if before.target is None or after.target is None:
            if (before.target, before.outside) != (after.target, after.outside):
                raise Mismatch(STRAY_JUMP)
            return None
        # Where nothing has moved, the original's own long branch leaves the same address in its pair.
        is_same = self._old.addresses[before.target] == self._new.addresses[after.target]
        if written := before.written ^ after.written if is_same else before.written | after.written:
            self.sites.spare(before.target, previous, written, after.written & ~before.written)
        return Position(before.target, after.target, previous if before.last is None else (before.last,))

    def _step(self, old: int, new: int, previous: Sequence[int]) -> int | None:
        """Account for one instruction of the original. Returns where the new code goes on, if it does."""
        gap = self._gaps.read(old, new, previous)
        if self._old.is_special[old]:
            self._gaps.check_moves(old, gap, previous)
            self._keep(old, gap)
            return self._transfer(old, gap.end)
        if gap.ends_in_copy:
            return self._match_copy(old, gap, previous)
        if self._may_be_dropped(old):
            return self._drop(old, gap)
        if is_foreseen(self._old.instruction(old)):
            return self._replace(old, gap, previous)
        return self._replace_unforeseen(old, gap, previous)

    def _match_copy(self, old: int, gap: Gap, previous: Sequence[int]) -> int:
        try:
            self._gaps.check_moves(old, gap, previous)
        except Mismatch as overwritten:
            # The moves may open a replacement that holds the instruction, and that puts the registers back.
            instruction = self._old.instruction(old)
            if is_foreseen(instruction):
                return self._replace(old, gap, previous)
            if may_be_replaced(instruction):
                with suppress(Mismatch):
                    return self._replace(old, gap, previous)
            raise overwritten
        self._keep(old, gap)
        return gap.end + 1

    def _keep(self, old: int, gap: Gap) -> None:
        self.runs.append(Run(old, gap.end, 1))
        if gap.members:
            self._note(old, Change(gap.members, is_kept=True))
        if gap.ends_in_copy and self._old.words(old) != self._new.words(gap.end):
            self.amended.add(old)

    def _note(self, old: int, change: Change) -> None:
        self.changes[old] = change
        self.every_change.append((old, change))

    def _may_be_dropped(self, old: int) -> bool:
        """These change when a wave runs, and not what it computes."""
        name = self._old.name(old)
        if name == "s_sleep":
            return not self._old.words(old)[0] & SLEEP_FOREVER
        return name in ("s_clause", "s_sethalt")

    def _drop(self, old: int, gap: Gap) -> int:
        """The instruction is gone. Go on from just after the s_nop that took its place, if there is one."""
        nop = self._gaps.first_nop(gap)
        if nop is None:
            self._note(old, Change((), is_kept=False))
            return gap.members[0] if gap.members else gap.end
        self._note(old, Change(gap.members[: gap.members.index(nop) + 1], is_kept=False))
        return nop + 1

    def _replace(self, old: int, gap: Gap, previous: Sequence[int]) -> int:
        taken: list[int] = []
        length = self.sites.replacement_length(
            old, previous, Lookahead([], self._gaps.straight_run(gap, taken))
        )
        self.runs.append(Run(old, taken[0], 1))
        last = taken[length - 1]
        if last in gap.members:
            members = gap.members[: gap.members.index(last) + 1]
        else:
            members = [*gap.members, *range(gap.end, last + 1)]
        self._note(old, Change(members, is_kept=False))
        return last + 1

    def _replace_unforeseen(self, old: int, gap: Gap, previous: Sequence[int]) -> int:
        """No erratum explains the change, so it is a plugin's work or it is damage."""
        only_waits = all(IS_FILLER[self._new.opcodes[index]] for index in gap.members)
        if only_waits and self.new.land(gap.end, self._new_steps).outside is not None:
            raise Mismatch(STRAY_JUMP)
        opcode = self._old.opcodes[old]
        found = gap.members[0] if gap.members and (IS_FILLER[opcode] or IS_MOVE[opcode]) else gap.end
        change = f"A0 runs it as it is, but the new code has {self._new.describe(found)} in its place"
        if not may_be_replaced(self._old.instruction(old)):
            raise Mismatch(change)
        try:
            return self._replace(old, gap, previous)
        except Mismatch as mismatch:
            raise Mismatch(f"{change}: {mismatch.reason}", is_unchecked=mismatch.is_unchecked) from None

    def _return_to(self, call: int, link: int) -> None:
        had = self._old.end_of(call)
        if link != had and (reader := self.old.read_links.get(call)) is not None:
            raise Mismatch(
                f"its link was {had:#x} and is {link:#x}, which {self._old.describe(reader)} reads"
            )
        if self.old.visited[call + 1]:
            self._pair(call + 1, link, None)

    def _transfer(self, old: int, new: int) -> int | None:
        before, after, kind = self._old, self._new, self._old.kinds[old]
        call, new_call = self.old.addresses.jump(old), self.new.addresses.jump(new)
        if call and new_call and kind == Kind.CALL and call.link == new_call.link:
            if new_call.written:
                self.sites.spare(old, (), new_call.written, 0)
            self._pair_addresses(call.address, new_call.address, old)
            self._return_to(old, after.end_of(new_call.instructions[-1]))
            return None
        if kind == Kind.PADDING and after.kinds[new] == Kind.PADDING:
            return None
        is_relative = kind in (Kind.BRANCH, Kind.PREFETCH)
        if before.opcodes[old] != after.opcodes[new] or not (
            is_relative or before.words(old) == after.words(new)
        ):
            raise Mismatch(f"the new code has {self._new.describe(new)} in its place")
        if kind == Kind.BRANCH:
            self._pair_addresses(before.short_target(old), after.short_target(new), old)
        elif kind == Kind.GET_PC:
            for step in self.pc_values.compare(old, new):
                self._stops[step] = 1
            if (moved := self.pc_values.moved.get(old)) and moved.before.use != Use.TRANSFER:
                self._pair_addresses(moved.before.address, moved.address, None)
        elif kind == Kind.PREFETCH:
            self.pc_values.note_prefetch(old, new, before.end_of(old), after.end_of(new))
        elif (address := self.old.resolved.get(old)) is not None:
            expected = self.pc_values.new_targets.get(old, address)
            self._pair_addresses(address, self.new.resolved.get(new, expected), old)
        if kind == Kind.SWAP_PC:
            target = self.pc_values.new_targets.get(old, self.old.resolved.get(old))
            self._call_targets[new].add(None if target is None else after.index_at(target))
            self._return_to(old, after.end_of(new))
            return None
        return new + 1 if old + 1 in self.old.edges[old] and kind not in (Kind.SET_PC, Kind.ADD_PC) else None
