"""Where control can go in one image, found by walking it.

A *node* is the first instruction of a block or, numbered after all instructions, a hub that joins many calls
or returns to many targets.

Invariant: the graph errs towards too many edges. Every visited block that ends in a special instruction has
an entry in `edges`; any other falls through to the next.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hotswap.elf import CodeObject
from hotswap.isa import opcode_mask
from hotswap.verifier.reading.addresses import Addresses, Computed, Use
from hotswap.verifier.reading.copies import Copies
from hotswap.verifier.reading.edges import Branches, Edges
from hotswap.verifier.reading.image import Image, Kind
from hotswap.verifier.reading.observers import LinkUse, link_observers
from hotswap.verifier.reading.pointers import Pointer, Pointers
from hotswap.verifier.reading.returns import Returns, return_hubs, returns_from
from hotswap.verifier.reading.tables import offset_targets, opens_function

MOST_READINGS = 64


class Landing(NamedTuple):
    """Where a chain of jumps ends. With neither `target` nor `outside`, it goes round for ever."""

    target: int | None
    written: int  # the registers that the jumps overwrite
    last: int | None  # the last instruction of the last jump, if there was a jump
    outside: int | None = None  # the address that it leads to, if no instruction starts there


class Control:
    def __init__(self, image: Image, original: "Control | None", links: dict[int, LinkUse]) -> None:
        """A rewrite has the data of its `original`, and may be entered wherever that could."""
        self.image, self.addresses, self.copies = image, Addresses(image), Copies(image)
        self._original = original
        # For each call whose link is more than a way back, what reads it.
        self.read_links = {call: use.observer for call, use in links.items()}
        self.visited = bytearray(len(image))
        self.misaligned: set[int] = set()  # addresses that control reaches, where no instruction starts
        self.edges: dict[int, Sequence[int]] = {}  # from the last instruction of a block, or from a hub
        self._branches = Branches(image)
        self.resolved: dict[int, int] = {}  # the addresses that transfers through a pair go to
        self.callees: dict[int, int | None] = {}
        self.called: set[int] = set()
        self.returns: list[int] = []  # and computed jumps
        self.computed_jumps: set[int] = set()
        self.glue: set[int] = set()  # instructions that only jump
        self.taken: set[int] = set()
        self.opaque: set[int] = set()  # instructions that a computed jump may land on
        self._bare: set[int] = set()  # copies of the program counter, which only an unknown transfer can use
        # Instructions that combine an address of code with something unknown, each with where that points.
        self._mixed: list[tuple[int, int]] = []
        self._displaced: list[tuple[int, int]] = []  # the same for the address of a function
        self._called_pairs: list[Computed] = []  # addresses that are computed and then called
        self._stored: list[Pointer] = []  # from the loader, to words that so far only read as code

        code_object = image.object
        named = code_object.functions.addresses.tolist() or [s.address for s in code_object.code_sections]
        self.functions = set(self._indices(named))
        self.kernels = set(self._indices(code_object.kernels.entries.tolist()))
        self.exported = set(
            self._indices(code_object.functions.addresses[code_object.functions.exported].tolist())
        )
        self.exported -= self.kernels
        self.pointers = Pointers(self)
        if original:
            for start, end in original.image.data[len(image.data) :]:
                image.mark_data(start, end)
            self.taken.update(self._indices(original.entrances))
        for call, use in links.items():
            self.pointers.note_link(call, use.observer, use.copy)
        self._visit([*self.functions, *self.taken])
        while (
            self._follow_pointers()
            or self._widen()
            or (original is None and (self._follow_offsets() or self._take_stored() or self._adopt_orphans()))
        ):
            pass
        self.pointers.note_calls(self._called_pairs)
        self._link()

    @classmethod
    def of(cls, code_object: CodeObject, original: "Control | None" = None) -> "Control":
        """Read again for each address that turns out to start an instruction, and each link that is read."""
        boundaries = set(original.entrances if original else ())
        links: dict[int, LinkUse] = {}  # as addresses, which stay the same from one reading to the next
        for _ in range(MOST_READINGS):
            image = Image(code_object, boundaries)
            read_links = {
                image.containing(call): LinkUse(image.containing(user), copy)
                for call, (user, copy) in links.items()
            }
            control = cls(image, original, read_links)
            found = link_observers(control) if original is None and control.callees else {}
            is_settled = found.keys() <= read_links.keys() and all(
                found.get(call, use) == use for call, use in read_links.items() if use.copy
            )
            if control.misaligned <= boundaries and is_settled:
                break
            if is_settled:  # until then, an argument may have been taken for a jump
                boundaries |= control.misaligned
            for call, (user, copy) in found.items():
                is_sole = read_links.get(call, found[call]) == found[call]  # in every reading
                links[image.addresses[call]] = LinkUse(image.addresses[user], copy if is_sole else None)
        return control

    @property
    def entrances(self) -> list[int]:
        """The addresses that a pointer or a computed jump may lead to."""
        return [self.image.addresses[index] for index in sorted(self.taken | self.opaque)]

    def reachable(self, opcodes: str) -> list[int]:
        """The instructions that can run and whose mnemonics match."""
        found = opcode_mask(opcodes).take(self.image.code.opcodes).nonzero()[0].tolist()
        return [index for index in found if self.visited[index]]

    def block_start(self, index: int) -> int:
        return self._block_starts[bisect_right(self._block_starts, index) - 1]

    def block_end(self, index: int) -> int:
        return self._block_starts[bisect_right(self._block_starts, index)]

    def successors(self, node: int) -> Sequence[int]:
        if node >= len(self.image):
            return self.edges[node]
        end = self.block_end(node)
        return self.edges.get(end - 1, (end,))

    def predecessors(self, index: int) -> Sequence[int]:
        """The instructions, or hubs, that can come directly before."""
        found = self._direct_edges.sources_of(index) + self._further_edges.sources_of(index)
        if 0 < index < len(self.image) and self.visited[index - 1] and index - 1 not in self.edges:
            found.append(index - 1)
        return found

    def land(self, index: int, steps: Container[int]) -> Landing:
        """Follow the jumps from an instruction, passing over `steps`."""
        written, last, passed = 0, None, set()
        while index in steps or (index in self.glue and self.addresses.jump(index)):
            if index in passed:
                return Landing(None, written, last)
            passed.add(index)
            if index in steps:
                index += 1
                continue
            jump = self.addresses.jump(index)
            assert jump is not None
            written, last = written | jump.written, jump.instructions[-1]
            if (target := self.image.index_at(jump.address)) is None:
                return Landing(None, written, last, outside=jump.address % (1 << 64))
            index = target
        return Landing(index, written, last)

    def narrow(self, callees: Mapping[int, int]) -> None:
        """Take the callees of some calls through a pointer as known."""
        size = len(self.image)
        self.edges = {
            source: [target for target in targets if target < size]
            for source, targets in self.edges.items()
            if source < size
        }
        for call in [call for call, callee in self.callees.items() if callee is None]:
            self.callees[call] = callees.get(call)
            self.edges[call] = [callees[call]] if call in callees else []
        self.called.update(callees.values())
        self._link()

    def _indices(self, addresses: Iterable[int]) -> list[int]:
        found = []
        for address in addresses:
            if (index := self.image.index_at(address)) is not None:
                found.append(index)
            elif self.image.is_code(address):
                self.misaligned.add(address)
        return found

    def _visit(self, roots: Iterable[int]) -> None:
        # The lowest first, so that an address is known before the jump that uses it is met.
        stack = sorted(roots, reverse=True)
        visited, branches = self.visited, self._branches
        while stack:
            if visited[index := stack.pop()]:
                continue
            last = branches.other_specials.find(1, index)
            known = visited.find(1, index, last + 1)
            end = last + 1 if known < 0 else known
            visited[index:end] = b"\1" * (end - index)
            stack += branches.follow(index, end, self.edges)
            if known < 0:
                self.edges[last] = exits = self._exits(last, stack)
                stack += exits

    def _exits(self, index: int, others: list[int]) -> list[int]:
        """Also puts what becomes reachable in other ways on `others`."""
        image, kind = self.image, self.image.kinds[index]
        if kind == Kind.BRANCH:
            return [index + 1, *self._indices([image.short_target(index)])]
        if kind in (Kind.END, Kind.PADDING) or (kind == Kind.TRAP and index + 1 in self.functions):
            return []
        jump = self.addresses.jump(index)
        if jump and not jump.link:
            self.glue.update(jump.instructions)
        if kind == Kind.GET_PC:
            found = self.addresses.computed(index)
            if found.use == Use.TRANSFER:
                self.resolved[found.user] = found.address
                if self._original is None and image.kinds[found.user] == Kind.SWAP_PC:
                    self._called_pairs.append(found)
            else:
                self.pointers.note(index, found)
        if kind in (Kind.GET_PC, Kind.PREFETCH, Kind.TRAP):
            return [index + 1]
        address = jump.address if jump else self.resolved.get(index)
        targets = [] if address is None else self._indices([address])
        if kind == Kind.SWAP_PC or (jump and jump.link):
            self.callees[index] = targets[0] if targets else None
            self.called.update(targets)
            if not image.is_marked(image.end_of(index)):
                others.append(index + 1)
        elif not targets:
            self.returns.append(index)
        return targets

    def _widen(self) -> bool:
        """Take every instruction of a function with a computed jump as a possible target."""
        image = self.image
        self.computed_jumps = self._computed_jumps()
        if self._unknown_transfers():
            self.taken |= self._bare
        doubtful = [jump for jump in self.computed_jumps if image.kinds[jump] != Kind.JUMP]
        # A jump through a link that was changed may land anywhere in the caller.
        jumpers = {image.function_row(jump) for jump in doubtful}
        doubtful += [
            call for call, reader in self.read_links.items() if image.function_row(reader) in jumpers
        ]
        doubtful += [function for user, function in self._displaced if image.function_row(user) in jumpers]
        unknown = jumpers | {
            image.function_row(call) for call, callee in self.callees.items() if callee is None
        }
        doubtful += [each for pair in self._mixed if image.function_row(pair[0]) in unknown for each in pair]
        spans = {image.function_span(index) for index in doubtful if index not in self.opaque}
        # Unseen calls come first, since they may show that the jump of another function is a return.
        calling = {span for span in spans if any(map(self._is_unseen_call, span))}
        fresh = {
            index
            for span in calling or spans
            for index in span
            if image.kinds[index] != Kind.PADDING and not image.is_data(image.addresses[index])
        } - self.opaque
        self.opaque |= fresh
        self._visit(fresh)
        return bool(fresh)

    def _is_unseen_call(self, index: int) -> bool:
        image = self.image
        is_call = image.kinds[index] in (Kind.SWAP_PC, Kind.CALL)
        return is_call and not self.visited[index] and not image.is_data(image.addresses[index])

    def _unknown_transfers(self) -> list[int]:
        return [*self.returns, *(call for call, callee in self.callees.items() if callee is None)]

    def _computed_jumps(self) -> set[int]:
        if not self.returns:
            return set()
        if self._original is None:
            returns = Returns(self)
            return {jump for jump in self.returns if not returns.is_return(jump)}
        # Wherever the original's may land is among the roots, and the walk compares the jumps themselves.
        image = self._original.image
        known = {image.words(jump) for jump in self._original.returns}
        return {jump for jump in self.returns if self.image.words(jump) not in known}

    def _follow_pointers(self) -> bool:
        """Visit the code that addresses held as values lead to."""
        pointers, is_rewrite = self.pointers, self._original is not None
        pending, pointers.pending = pointers.pending, []
        # Functions come first, since they may hold the transfer that can run the others.
        if functions := [each for each in pending if pointers.is_function(each.address)]:
            pointers.pending = [each for each in pending if not pointers.is_function(each.address)]
            pending = functions
        unloaded = [each for each in pending if is_rewrite or not pointers.is_loaded(each)]
        is_callable = None in self.callees.values() or bool(
            unloaded and not functions and self._computed_jumps()
        )
        for pointer in unloaded:
            if self.image.is_data(pointer.address):
                continue
            if is_rewrite or pointers.leads_to_code(pointer, is_callable=is_callable):
                if is_rewrite or pointer.origin or functions:
                    self._take(pointer)
                else:
                    self._stored.append(pointer)
        return bool(pending)

    def _take_stored(self) -> bool:
        """These come last, since the load that shows one to be a table may lie behind a computed jump."""
        stored, self._stored = self._stored, []
        for pointer in stored:
            if not self.image.is_data(pointer.address):
                self._take(pointer)
        return bool(stored)

    def _take(self, pointer: Pointer) -> None:
        image, (address, found) = self.image, pointer
        if found and found.use == Use.READ:
            return
        target = image.index_at(address)
        if target is not None and found and not found.steps:
            self._bare.add(target)
        elif target is not None:
            self.taken.add(target)
            self._visit([target])
        elif not found or not self.visited[image.containing(address)]:
            self.misaligned.add(address)
        if found and found.use == Use.MIXED and self._original is None:
            pair = found.user, image.containing(address)
            if found.steps and self.pointers.is_function(address):
                self._displaced += [pair] if self.pointers.is_added_to(found) else []
            elif not (found.steps and "_mov_" in image.name(found.user)):
                self._mixed.append(pair)

    def _follow_offsets(self) -> bool:
        if not self.computed_jumps and None not in self.callees.values():
            return False
        fresh = offset_targets(self) - self.taken
        self.taken |= fresh
        self._visit(fresh)
        return bool(fresh)

    def _adopt_orphans(self) -> bool:
        """Unreached words that read as code may be where an exported label or a transfer leads.

        A return leads to none of them, but a compiled function is checked even if nothing is seen to call it.
        """
        image, found = self.image, []
        labels = {image.index_at(address) for address in image.object.exported_labels.tolist()}
        anywhere = bool(self.computed_jumps) or None in self.callees.values()
        first = self.visited.find(0) if labels or anywhere or self.returns else -1
        while first >= 0:
            last = first
            while not self._ends_stretch(last):
                last += 1
            stretch, kind = range(first, last + 1), image.kinds[last]
            stops = kind in (Kind.JUMP, Kind.SET_PC, Kind.ADD_PC, Kind.END)
            if kind != Kind.PADDING and (
                stops or (self.visited[last + 1] and last + 1 not in self.functions)
            ):
                names = {image.name(index) for index in stretch}
                is_code = "UNKNOWN" not in names and names != {"s_nop"} and last not in self.glue
                if is_code and not any(image.is_data(image.addresses[index]) for index in stretch):
                    if labelled := [index for index in stretch if index in labels]:
                        found += labelled
                    elif anywhere or opens_function(image, first):
                        found.append(first)
            first = self.visited.find(0, last + 1)
        self.taken.update(found)
        self._visit(found)
        return bool(found)

    def _ends_stretch(self, index: int) -> bool:
        kinds = self.image.kinds
        is_stop = kinds[index] in (Kind.JUMP, Kind.SET_PC, Kind.ADD_PC, Kind.END, Kind.PADDING)
        return is_stop or bool(self.visited[index + 1]) or kinds[index + 1] == Kind.PADDING

    def _link(self) -> None:
        """Mark out the blocks, and join returns to the calls that can lead to them."""
        image = self.image
        self._direct_edges = direct = Edges(self.edges)
        targets = set(direct.targets.tolist())
        self.labels = set(direct.targets[direct.targets != direct.sources + 1].tolist())
        self.labels |= self.functions | self.taken | self.opaque
        self.leaders = bytearray(b"\1" + image.is_special[:-1] + b"\1")
        np.frombuffer(self.leaders, np.bool_)[list(self.labels)] = True
        self._block_starts: list[int] = np.flatnonzero(np.frombuffer(self.leaders, np.bool_)).tolist()
        self.public = (self.exported | self.taken | (self.functions - targets)) - self.kernels
        self.starts = self.kernels | (self.public & self.functions)  # where the bank mode is 0

        indirect = [call for call, callee in self.callees.items() if callee is None]
        self.public_returns, _ = returns_from(self, self.public, ())
        hubs = return_hubs(self)
        hubs += [(indirect, list(self.public)), (self.public_returns, [call + 1 for call in indirect])]
        unknown, inner = defaultdict(list), defaultdict(list)
        for index in self._unknown_transfers():
            unknown[image.function_row(index)].append(index)
        for index in (self.taken - self.functions) | self.opaque:
            inner[image.function_row(index)].append(index)
        hubs += [(unknown[row], labels) for row, labels in inner.items()]
        further = defaultdict(list, {call: [call + 1] for call in indirect})  # it may call another object
        for hub, (sources, goals) in enumerate(hubs, len(image)):
            further[hub] = goals
            for source in sources:
                further[source].append(hub)
        for source, goals in further.items():
            self.edges[source] = [*self.edges.get(source, ()), *goals]
        self._further_edges = Edges(further)
