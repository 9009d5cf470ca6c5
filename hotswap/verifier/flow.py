"""Data flow, solved for the part of a graph that questions reach.

Invariant: a node is visited once, however many questions reach it, and its value is final once it is known.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from heapq import heappop, heappush
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)
Value = TypeVar("Value")


class Flow(Generic[Node, Value]):
    """The least values in which each is the join of its node's own and of those of the node's inputs."""

    def __init__(
        self,
        visit: Callable[[Node], tuple[Value, Iterable[Node]]],
        join: Callable[[Value, Value], Value],
        transfer: Callable[[Node, Value], Value] = lambda node, joined: joined,
    ) -> None:
        """`visit` gives a node's own value and its inputs. `transfer` has the last word on the join."""
        self._visit, self._join, self._transfer = visit, join, transfer
        self._values: dict[Node, Value] = {}

    def at(self, node: Node) -> Value:
        if node not in self._values:
            self._settle(*self._explore(node))
        return self._values[node]

    def _explore(self, root: Node) -> tuple[list[Node], dict[Node, Value], dict[Node, list[Node]]]:
        """The unsolved nodes, inputs first; what each has from the solved; and the nodes that each feeds."""
        order: list[Node] = []
        joined: dict[Node, Value] = {}
        users: dict[Node, list[Node]] = defaultdict(list)
        stack = [(root, False)]
        while stack:
            node, is_finished = stack.pop()
            if is_finished:
                order.append(node)
            elif node not in joined:
                stack.append((node, True))
                value, inputs = self._visit(node)
                for each in inputs:
                    if each in self._values:
                        value = self._join(value, self._values[each])
                    else:
                        users[each].append(node)
                        stack.append((each, False))
                joined[node] = value
        return order, joined, users

    def _settle(self, order: list[Node], joined: dict[Node, Value], users: dict[Node, list[Node]]) -> None:
        """In sweeps, so that all that comes round a loop goes on together."""
        ranks = {node: rank for rank, node in enumerate(order)}
        sweep, queued = list(range(len(order))), set(order)
        while sweep:
            following: list[int] = []
            while sweep:
                rank = heappop(sweep)
                queued.remove(node := order[rank])
                self._values[node] = value = self._transfer(node, joined[node])
                for user in users.get(node, ()):
                    known = joined[user]
                    joined[user] = self._join(known, value)
                    if user not in queued and joined[user] != known:
                        queued.add(user)
                        heappush(sweep if ranks[user] > rank else following, ranks[user])
            sweep = following


def witness(
    start: int,
    is_witness: Callable[[int], bool],
    onward: Callable[[int], Iterable[int]],
    known: dict[int, int],
) -> int:
    """For a message: a node that explains a solved value, or else `start`.

    `onward` gives only nodes that lead to a witness. So the one that is found serves for every node that was
    passed, and `known` keeps any from being passed twice.
    """
    stack, passed, found = [start], set(), start
    while stack:
        if (node := stack.pop()) in passed:
            continue
        if node in known or is_witness(node):
            found = known.get(node, node)
            break
        passed.add(node)
        stack += onward(node)
    known.update(dict.fromkeys(passed, found))
    return found
