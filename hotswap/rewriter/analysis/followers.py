"""Instructions that need their follower directly after them, so that no jump may come between the two."""

import numpy as np

from hotswap.isa.hazards import IS_SLOT, NEEDS_FOLLOWER
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.arrays import Indices, distinct, indices


def leaders(program: Program) -> Indices:
    """The first of each such pair."""
    found = program.flow.select(NEEDS_FOLLOWER)
    return indices(found[IS_SLOT[program.code.opcodes[found + 1]]])


def bound_to(program: Program, sites: Indices) -> Indices:
    """The sites, and whatever must move with them. A follower may have a follower of its own."""
    firsts = leaders(program)
    if not len(firsts):
        return sites
    members = distinct(firsts, firsts + 1)
    chains = np.cumsum(~np.isin(members - 1, firsts))
    return distinct(sites, members[np.isin(chains, chains[np.isin(members, sites)])])
