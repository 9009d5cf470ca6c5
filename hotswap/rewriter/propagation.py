"""Passes facts along the edges of any graph, for all of its nodes at once."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

Edges = Callable[[int], Iterable[int]]


def closure(starts: Iterable[int], edges: Edges) -> set[int]:
    seen = set(starts)
    stack = list(seen)
    while stack:
        fresh = set(edges(stack.pop())) - seen
        seen |= fresh
        stack += fresh
    return seen


def gathered(
    starts: Iterable[int], edges: Edges, gain: Callable[[int], int], keep: Callable[[int], int] = lambda _: -1
) -> dict[int, int]:
    """For each node that `starts` lead to: its own set, and what it keeps of its successors' sets."""
    nodes = sorted(closure(starts, edges))
    rows = {node: row for row, node in enumerate(nodes)}
    backward: list[list[int]] = [[] for _ in nodes]
    for row, node in enumerate(nodes):
        for successor in edges(node):
            backward[rows[successor]].append(row)
    gains, keeps = list(map(gain, nodes)), list(map(keep, nodes))
    later = solve(backward, gains, keeps, [0] * len(nodes))
    return {node: later[row] & keeps[row] | gains[row] for row, node in enumerate(nodes)}


def solve(
    edges: list[list[int]], gains: Sequence[int], keeps: Sequence[int], seeds: Sequence[int]
) -> list[int]:
    """The least sets at the nodes' inputs, when each passes `input & keep | gain` along its edges."""
    inputs = list(seeds)
    # Most edges lead the same way, and a first sweep in that direction settles nearly everything.
    upward = sum(target > node for node, targets in enumerate(edges) for target in targets)
    is_upward = 2 * upward >= sum(map(len, edges))
    queue = deque(range(len(edges)) if is_upward else reversed(range(len(edges))))
    is_queued = [True] * len(edges)
    while queue:
        node = queue.popleft()
        is_queued[node] = False
        output = inputs[node] & keeps[node] | gains[node]
        for target in edges[node]:
            if output & ~inputs[target]:
                inputs[target] |= output
                if not is_queued[target]:
                    is_queued[target] = True
                    queue.appendleft(target)
    return inputs
