"""Memory operations in flight. One counts as finished only when a wait proves that it is."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from hotswap.emulator.steps import COUNTERS, Step, first_register
from hotswap.emulator.wave import Fault


@dataclass(eq=False, slots=True)
class Operation:
    writes: int = 0
    finish: Callable[[], None] | None = None
    is_done: bool = False


class Counters:
    def __init__(self) -> None:
        self._queues: dict[str, deque[Operation]] = {counter: deque() for counter in COUNTERS}
        self._awaited = dict.fromkeys(COUNTERS, 0)
        self.awaited = 0  # the registers that some load has yet to write

    def add(self, counter: str, operation: Operation) -> None:
        self._queues[counter].append(operation)
        if operation.writes:
            self._awaited[counter] |= operation.writes
            self.awaited |= operation.writes

    def wait(self, counter: str, limit: int) -> None:
        queue = self._queues.get(counter)
        # Scalar loads return in any order, so only a count of zero proves anything.
        if not queue or len(queue) <= limit or (counter == "kmcnt" and limit):
            return
        while len(queue) > limit:
            operation = queue.popleft()
            operation.is_done = True
            if operation.finish:
                operation.finish()
        if not self._awaited[counter]:
            return
        self._awaited[counter] = self.awaited = 0
        for operation in queue:
            self._awaited[counter] |= operation.writes
        for registers in self._awaited.values():
            self.awaited |= registers

    def finish(self, counter: str, operation: Operation) -> None:
        """Something other than a wait shows that an operation has finished, and so have those before it."""
        while not operation.is_done:
            self.wait(counter, len(self._queues[counter]) - 1)

    def check(self, step: Step) -> None:
        for counter, awaited in self._awaited.items():
            early = step.touches & awaited
            if step.counters == (counter,) and counter != "kmcnt":
                # A load may follow another into a register if they return in order.
                early &= step.reads
            if early:
                raise Fault(
                    f"{first_register(early)} is the target of a load that no s_wait_{counter} covers"
                )
