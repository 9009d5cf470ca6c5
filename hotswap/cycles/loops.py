"""Finds the loops of a kernel, and a way round each.

A way is given as its *turns*: what it does at each conditional branch. A rewrite adds and removes jumps, but
keeps every conditional branch, so the same turns lead the same way through any rewrite of the kernel.

Invariant: a block is on the way round its innermost loop only, so the work is linear however loops nest.
"""

from typing import NamedTuple

from hotswap.cycles.blocks import NOWHERE, Blocks


class Turn(NamedTuple):
    fork: int  # a position in `Walk.forks`
    is_taken: bool


class Way(NamedTuple):
    blocks: list[int]
    is_taken: list[bool]  # for each, whether it is left by a conditional branch that is taken


class Loop(NamedTuple):
    header: int
    turns: list[Turn]
    holds_matrix_loop: bool  # whether a loop inside it has matrix instructions


class Walk:
    """A depth-first search from a kernel's entry. A *back edge* leads to a block that it has yet to leave."""

    def __init__(self, blocks: Blocks, entry: int) -> None:
        self.blocks, self.entry = blocks, entry
        onward, taken, conditions = blocks.onward, blocks.taken, blocks.conditions
        self.forks: list[int] = []  # in the order of entering, which no added jump can change
        self.entered: dict[int, int] = {}  # when, on a clock that `left` shares
        self.left: dict[int, int] = {}
        self.predecessors: dict[int, list[int]] = {}  # without back edges
        self.latches: dict[int, list[int]] = {}  # the sources of each header's back edges

        entered, left = self.entered, self.left
        leave = NOWHERE - 1  # in the place of an edge's source
        stack = [(NOWHERE, entry)] if entry != NOWHERE else []
        clock = 0
        while stack:
            source, block = stack.pop()
            clock += 1
            if source == leave:
                left[block] = clock
            elif block in left:
                self.predecessors[block].append(source)
            elif block in entered:
                self.latches.setdefault(block, []).append(source)
            else:
                entered[block] = clock
                self.predecessors[block] = [source] if source != NOWHERE else []
                stack.append((leave, block))
                if conditions[block]:
                    self.forks.append(block)
                    if taken[block] != NOWHERE:
                        stack.append((block, taken[block]))
                if onward[block] != NOWHERE:
                    stack.append((block, onward[block]))

    def follow(self, turns: list[Turn], *, is_loop: bool) -> Way:
        """The blocks on a way, from its loop's header or from the entry. Inner loops are stepped over."""
        onward, taken, conditions = self.blocks.onward, self.blocks.taken, self.blocks.conditions
        edges = [] if is_loop else [(NOWHERE, self.entry)]
        taken_forks = set()
        for turn in turns:
            fork = self.forks[turn.fork]
            if turn.is_taken:
                taken_forks.add(fork)
            edges.append((fork, taken[fork] if turn.is_taken else onward[fork]))
        way: list[int] = []
        header_at = None
        for source, block in edges:
            while block != NOWHERE:
                if block in self.latches:
                    is_back_edge = source != NOWHERE and self.left[source] <= self.left[block]
                    if not is_back_edge or header_at is not None:
                        break
                    header_at = len(way)
                way.append(block)
                if conditions[block]:
                    break
                source, block = block, onward[block]
        if header_at:
            way = way[header_at:] + way[:header_at]
        return Way(way, [block in taken_forks for block in way])


class Nest:
    """The loops of a walk, inner ones first. Once found, a loop counts as one empty block: its header."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._fork_numbers = {block: number for number, block in enumerate(walk.forks)}
        self._outer: dict[int, int] = {}  # for a block, the header of a loop that holds it
        self._matrix_headers: set[int] = set()
        self.loops: list[Loop] = []
        for header in sorted(walk.latches, key=walk.entered.__getitem__, reverse=True):
            self._add_loop(header)

    def longest_way(self) -> list[Turn]:
        """From the entry to an end, outside the loops."""
        members = [block for block in reversed(self._walk.left) if block not in self._outer]
        weights, sources = self._heaviest_ways(members, NOWHERE)
        return self._turns(sources, max(members, key=weights.__getitem__)) if members else []

    def _add_loop(self, header: int) -> None:
        walk = self._walk
        members = self._members(header)
        weights, sources = self._heaviest_ways(members, header)
        latch = max(walk.latches[header], key=lambda block: weights[self._outermost(block)])
        turns = self._turns(sources, self._outermost(latch)) + self._turn(latch, header)
        holds_matrix_loop = not self._matrix_headers.isdisjoint(members)
        if holds_matrix_loop or any(walk.blocks.matrix_cycles[block] for block in members):
            self._matrix_headers.add(header)
        self._outer.update(dict.fromkeys(members[1:], header))
        if turns:  # Without one, it never ends.
            self.loops.append(Loop(header, turns, holds_matrix_loop))

    def _outermost(self, block: int) -> int:
        found = block
        while found in self._outer:
            found = self._outer[found]
        while block != found:
            self._outer[block], block = found, self._outer[block]
        return found

    def _members(self, header: int) -> list[int]:
        """The header first, and each after all that lead to it. A second way into the loop is ignored."""
        walk = self._walk
        members, stack = {header}, list(walk.latches[header])
        while stack:
            block = self._outermost(stack.pop())
            if block not in members and walk.entered[header] < walk.entered[block] < walk.left[header]:
                members.add(block)
                stack += walk.predecessors[block]
        return sorted(members, key=walk.left.__getitem__, reverse=True)

    def _heaviest_ways(self, members: list[int], header: int) -> tuple[dict[int, int], dict[int, int]]:
        """For each member, the weight of the heaviest way to it from the first, and the block before it."""
        walk = self._walk
        weights: dict[int, int] = {}
        sources: dict[int, int] = {}
        for block in members:
            heaviest = -1
            for source in walk.predecessors[block]:
                weight = weights.get(self._outermost(source) if source in self._outer else source, -1)
                if weight > heaviest:
                    heaviest, sources[block] = weight, source
            is_inner_loop = block in walk.latches and block != header
            weights[block] = max(heaviest, 0) + (0 if is_inner_loop else walk.blocks.weights[block])
        return weights, sources

    def _turns(self, sources: dict[int, int], last: int) -> list[Turn]:
        turns: list[Turn] = []
        while last in sources:
            turns += self._turn(sources[last], last)
            last = self._outermost(sources[last])
        return turns[::-1]

    def _turn(self, source: int, target: int) -> list[Turn]:
        if source not in self._fork_numbers:
            return []
        return [Turn(self._fork_numbers[source], self._walk.blocks.onward[source] != target)]
