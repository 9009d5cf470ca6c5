"""How many waves of a kernel one SIMD can hold, and what stops it from holding more."""

from typing import NamedTuple

from hotswap.compiler.machine.nodes import Function
from hotswap.isa.hardware import LARGEST_LDS, MOST_WAVES, SIMDS, VGPR_BLOCK, VGPR_COUNT

BARRIERS = 16  # in a compute unit; a workgroup of several waves takes one


class Occupancy(NamedTuple):
    waves: int
    limited_by: str


def granted_vgprs(vgprs: int) -> int:
    return -(-max(vgprs, 1) // VGPR_BLOCK) * VGPR_BLOCK


def occupancy(function: Function, vgprs: int) -> Occupancy:
    waves = function.module.waves
    limits = {"wave slots": MOST_WAVES, "vgprs": VGPR_COUNT // granted_vgprs(vgprs)}
    if function.lds_bytes:
        limits["lds"] = -(-(LARGEST_LDS // function.lds_bytes) * waves // SIMDS)
    if waves > 1:
        limits["barriers"] = -(-BARRIERS * waves // SIMDS)
    tightest = min(limits, key=limits.__getitem__)
    return Occupancy(limits[tightest], tightest)


def cliffs(function: Function) -> list[int]:
    """The VGPR counts past which a wave is lost, in ascending order. The last is the limit itself."""
    limit = function.module.target.vgpr_limit(function.module.waves)
    return [
        vgprs
        for vgprs in range(VGPR_BLOCK, limit + 1, VGPR_BLOCK)
        if vgprs == limit or occupancy(function, vgprs + 1).waves < occupancy(function, vgprs).waves
    ]
