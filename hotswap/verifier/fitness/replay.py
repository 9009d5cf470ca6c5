"""A cluster load that is replayed reads M0 again, so its mask must stay zero while that can happen."""

from collections.abc import Iterator
from operator import or_

import numpy as np

from hotswap.isa import M0, opcode_mask, scalar_effects
from hotswap.verifier.fitness.history import clears_low_half
from hotswap.verifier.fitness.spread import spread
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.registers import waited_for
from hotswap.verifier.verdict import Failure, failure_at

IS_CLUSTER_LOAD = opcode_mask("cluster_load_.*")
IS_WAIT = opcode_mask(r"s_wait_(\w+cnt|idle)")


def masks_changed_early(control: Control) -> Iterator[Failure]:
    image, visited = control.image, np.frombuffer(control.visited, np.bool_)
    loads = np.flatnonzero(IS_CLUSTER_LOAD[image.code.opcodes] & visited).tolist()
    if not loads:
        return
    running = np.flatnonzero(visited)
    column, bit = divmod(M0.index, 64)
    writers = running[scalar_effects(image.code, running)[1][:, column] >> np.uint64(bit) & np.uint64(1) != 0]
    changes = {index for index in writers.tolist() if not clears_low_half(image.instruction(index))}
    changes.update(control.returns, (call for call, callee in control.callees.items() if callee is None))
    stops = IS_WAIT[image.code.opcodes] | np.frombuffer(image.is_special, np.bool_)
    stops[list(changes)] = True

    def after(index: int, counters: frozenset[str]) -> frozenset[str] | None:
        """`counters` are those of the loads in flight. A load that has finished is not replayed."""
        if index in changes or image.name(index) == "s_wait_idle":
            return None
        drained = {name for name, limit in waited_for(image.instruction(index)).items() if limit == 0}
        return None if "xcnt" in drained else counters - drained or None

    seeds = [(at + 1, frozenset({"asynccnt" if "async" in image.name(at) else "loadcnt"})) for at in loads]
    for index in sorted(changes.intersection(spread(control, stops.tobytes(), seeds, or_, after))):
        yield failure_at(
            image, index, "M0 may change here before s_wait_xcnt, after a cluster load that can replay"
        )
