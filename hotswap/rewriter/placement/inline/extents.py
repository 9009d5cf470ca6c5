"""How far each function reaches in the input.

Invariant: start < end <= limit. Between the end and the limit is only padding, to which nothing branches.
"""

import numpy as np

from hotswap.rewriter.analysis.control.orphans import IS_NOP
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Flags
from hotswap.rewriter.placement.inline.coordinates import TextPositions


class Extents:
    """A row for each function: where its own words start and end, and the limit of its space."""

    def __init__(self, program: Program) -> None:
        code, flow, functions, text = program.code, program.flow, program.functions, program.text
        unreached = np.flatnonzero(~flow.reachable & (flow.kinds != Transfer.FILL))
        self.strays = unreached[~IS_NOP[code.opcodes[unreached]]]  # neither code that runs nor padding
        before_unreached = np.flatnonzero(flow.reachable[:-1] & ~flow.reachable[1:])
        before_next_function = (functions.ends - 1)[flow.reachable[functions.ends - 1]]
        # A branch that is never taken may lead to padding, and must not come to lead into other code.
        unreached_targets = flow.targets[~flow.reachable[flow.targets]]
        owned = np.concatenate([before_unreached, before_next_function, unreached_targets, self.strays])
        self.lasts = functions.firsts.copy()  # the last instruction of each
        np.maximum.at(self.lasts, functions.of(owned), owned)

        self.starts = TextPositions(functions.starts)
        self.ends = TextPositions(code.starts[self.lasts] + code.lengths[self.lasts])
        section = np.searchsorted(text.section_starts, self.starts, "right") - 1
        section_ends = (text.section_starts + text.section_lengths)[section]
        self.limits = TextPositions(np.minimum(np.append(self.starts[1:], len(text.words)), section_ends))
        self.ends_section: Flags = self.limits == section_ends
