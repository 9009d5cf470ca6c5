"""One forward pass of data flow, for hazards that begin at many instructions and end a little later."""

from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from typing import TypeVar

from hotswap.verifier.reading.control import Control

State = TypeVar("State")


def spread(
    control: Control,
    stops: bytes,
    seeds: Iterable[tuple[int, State]],
    join: Callable[[State, State], State],
    after: Callable[[int, State], State | None],
) -> dict[int, State]:
    """The join of what reaches each stop from the seeds. `after` gives what passes a stop, if anything does.

    `stops` has a byte for each instruction, and must mark at least the special ones.
    """
    size = len(control.image)
    reaching: dict[int, State] = {}
    queue: list[int] = []  # in the order of the code, so that only loops bring a second visit
    queued: set[int] = set()

    def reach(start: int, state: State) -> None:
        node = start if start >= size else stops.find(1, start)
        known = reaching.get(node)
        reaching[node] = state = state if known is None else join(known, state)
        if state != known and node not in queued:
            queued.add(node)
            heappush(queue, node)

    for start, state in seeds:
        reach(start, state)
    while queue:
        queued.remove(node := heappop(queue))
        passed = reaching[node] if node >= size else after(node, reaching[node])
        if passed is not None:
            for start in control.edges.get(node, (node + 1,)):
                reach(start, passed)
    return {node: state for node, state in reaching.items() if node < size}
