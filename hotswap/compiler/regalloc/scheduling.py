"""List scheduling. It hides stalls, but not at the price of a wave."""

from bisect import bisect_left
from collections import Counter, defaultdict

from hotswap.compiler.machine.nodes import MEMORY, Bank, Step, Virtual
from hotswap.compiler.machine.relations import cells, cells_read, origins
from hotswap.isa import Sgpr, Unit, Vgpr

# In issue slots. These are a model: AMD publishes no table of cycles.
LATENCY = {Unit.SALU: 1, Unit.VALU: 2, Unit.MATRIX: 8, Unit.SMEM: 20, Unit.DS: 30, Unit.VMEM: 100}
WINDOW = 24  # how many waiting steps compete, which bounds the registers that running ahead can take
SGPR_CLIFF = 80  # short of the limit, since pairs leave holes
BOUNDARIES = ("fence", "s_setprio", "carry", "loop", "repeat")


def schedule(steps: list[Step], cliffs: list[int]) -> list[Step]:
    model, predecessors = _Model(steps, cliffs), _predecessors(steps)
    waiting, issued = steps[::-1], dict[Step, None]()
    while waiting:
        ready = []
        for step in reversed(waiting[-WINDOW:]):
            if step.name in BOUNDARIES:
                break
            if all(each in issued for each in predecessors[step]):
                ready.append(step)
        best = min(ready, key=model.cost, default=waiting[-1])
        del waiting[waiting.index(best, -WINDOW)]
        issued[best] = None
        model.issue(best)
    return list(issued)


def _predecessors(steps: list[Step]) -> dict[Step, list[Step]]:
    """A step follows the makers of its inputs. A store or a barrier orders the accesses of its space."""
    makers = {result: step for step in steps for result in step.results}
    found = {step: [makers[each] for each in step.inputs] for step in steps}
    for space in (Unit.DS, Unit.VMEM):
        store: list[Step] = []
        loads: list[Step] = []
        for step in steps:
            if step.unit is space and step.results:
                found[step] += store
                loads.append(step)
            elif step.unit is space or step.name == "barrier":
                found[step] += store + loads
                store, loads = [step], []
    return found


class _Model:
    """The clock and the live registers, as steps issue."""

    def __init__(self, steps: list[Step], cliffs: list[int]) -> None:
        origin = origins(steps)
        self._reads = {step: {origin[cell] for cell in cells_read(step)} for step in steps}
        self._makes = {step: [each for each in cells(step.results) if origin[each] == each] for step in steps}
        self._readers = Counter(cell for step in steps for cell in self._reads[step])
        self._cliffs, self._tier, self._now = cliffs, 0, 0
        self._live: dict[Bank, int] = {Sgpr: 0, Vgpr: 0}
        self._ready: dict[Virtual, int] = defaultdict(int)

    def cost(self, step: Step) -> tuple[int, int, int]:
        """Tiers lost, stall, and net registers if any are freed. Source order settles a tie."""
        (peak, net), (_, net_sgprs) = self._pressure(step, Vgpr), self._pressure(step, Sgpr)
        lost = max(0, bisect_left(self._cliffs, peak) - self._tier)
        lost += net_sgprs > 0 and self._live[Sgpr] + net_sgprs > SGPR_CLIFF
        return lost, self._stall(step), min(net, 0)

    def issue(self, step: Step) -> None:
        self._tier = max(self._tier, bisect_left(self._cliffs, self._pressure(step, Vgpr)[0]))
        for bank in self._live:
            self._live[bank] += self._pressure(step, bank)[1]
        self._readers.subtract(self._reads[step])
        self._now += self._stall(step)
        latency = LATENCY.get(step.unit, 1) if step.unit else 0
        self._ready.update(dict.fromkeys(step.results, self._now + latency))
        self._now += latency > 0

    def _stall(self, step: Step) -> int:
        return max([self._now, *(self._ready[each] for each in step.inputs)]) - self._now

    def _pressure(self, step: Step, bank: Bank) -> tuple[int, int]:
        """The registers in use while the step runs, and how many more are live after it than before."""
        made = [cell for cell in self._makes[step] if cell[0].kind is bank]
        freed = sum(cell[0].kind is bank and self._readers[cell] == 1 for cell in self._reads[step])
        reused = 0 if step.unit in MEMORY else freed
        kept = sum(self._readers[cell] > 0 for cell in made)
        return self._live[bank] + len(made) - reused, kept - freed
