"""Runs the clusters or workgroups of a kernel one after another, and the waves of each in turns."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from hotswap.elf import CodeObject
from hotswap.emulator.checks.a0 import A0, Errata
from hotswap.emulator.execution.arguments import Argument
from hotswap.emulator.execution.cluster import MAX_CLUSTER, Extents
from hotswap.emulator.execution.dispatch import Dispatch, Prepared
from hotswap.emulator.execution.running import RunningWave
from hotswap.emulator.execution.workgroup import Barrier, Workgroup
from hotswap.emulator.steps import Steps
from hotswap.emulator.wave import Fault
from hotswap.errors import BadInput
from hotswap.isa.hardware import LARGEST_LDS

STEP_LIMIT = 1_000_000
MAX_WORKGROUPS = 1 << 20
MAX_GRID_YZ = 0xFFFF
MAX_BLOCK = 1024

_TURNS = (16, 256, 4096)  # how many instructions a wave may run before another has its turn


class Run(NamedTuple):
    """Totals over all waves. A jump is any instruction after which the wave goes on elsewhere."""

    instructions: int
    jumps: int


def launch(
    data: bytes,
    kernel: str,
    *,
    grid: int | Sequence[int] = 1,
    block: int | Sequence[int] = 32,
    args: Sequence[Argument] = (),
    lds_bytes: int = 0,
    stepping: str = "a0",
    seed: int = 0,
    step_limit: int = STEP_LIMIT,
    cluster: int | Sequence[int] | None = None,
) -> Run:
    """Run a kernel of a code object. Arrays in `args` change in place.

    `grid` counts workgroups and `block` lanes. `lds_bytes` is dynamic LDS, `seed` chooses the order of
    workgroups and waves, and `step_limit` is the most instructions that one wave may run.
    `cluster` counts the workgroups of a cluster, for a kernel whose metadata leaves that to the launch.
    Raises `Fault` if a wave goes wrong, and `BadInput` if the launch cannot start.
    """
    if not isinstance(args, list | tuple):
        raise BadInput("args must be a list or a tuple")
    return run_kernel(
        CodeObject(data), kernel, grid, block, args, lds_bytes, stepping, seed, step_limit, cluster
    )


def run_kernel(
    code_object: CodeObject,
    kernel: str,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[Argument] | Prepared,
    lds_bytes: int,
    stepping: str,
    seed: int = 0,
    step_limit: int = STEP_LIMIT,
    cluster: int | Sequence[int] | None = None,
    reached: set[int] | None = None,
) -> Run:
    """`reached` gains the address of each instruction that ran."""
    if stepping not in ("a0", "b0"):
        raise BadInput(f"stepping must be 'a0' or 'b0', not {stepping!r}")
    grid, block = _extents("grid", grid, MAX_WORKGROUPS), _extents("block", block, MAX_BLOCK)
    if max(grid[1:]) > MAX_GRID_YZ:
        raise BadInput(f"the grid can have at most {MAX_GRID_YZ} workgroups along y and z")
    cluster = None if cluster is None else _extents("cluster", cluster, MAX_CLUSTER)
    lds_bytes = _integer("lds_bytes", lds_bytes, 0, LARGEST_LDS)
    step_limit = _integer("step_limit", step_limit, 1, 1 << 63)
    random = Random(_integer("seed", seed, 0, 1 << 64))
    row = code_object.kernels.index(str(kernel))
    vgpr_count = int(code_object.kernels.allocated_vgprs[row])
    dispatch = Dispatch(code_object, row, grid, block, cluster, args, lds_bytes)
    steps = Steps(code_object, dispatch.image)
    errata = Errata()

    instructions = jumps = 0
    for cluster_number in random.sample(range(dispatch.clusters.count), dispatch.clusters.count):
        places = dispatch.clusters.places(cluster_number)
        cluster_barrier = Barrier(place.rank for place in places)
        waves = []
        for member, place in enumerate(places):
            workgroup = Workgroup(dispatch.wave_count, dispatch.lds_bytes, place, cluster_barrier)
            for number in range(dispatch.wave_count):
                wave = RunningWave(
                    dispatch.memory,
                    workgroup,
                    number,
                    vgpr_count,
                    A0(errata) if stepping == "a0" else None,
                )
                dispatch.start(wave, place, member, number)
                waves.append(wave)
        _run_together(waves, steps, random, step_limit, kernel, dispatch.image.base)
        instructions += sum(wave.instructions for wave in waves)
        jumps += sum(wave.jumps for wave in waves)
    if reached is not None:
        reached.update(address - dispatch.image.base for address, _ in steps)
    return Run(instructions, jumps)


@np.errstate(all="ignore")
def _run_together(
    waves: list[RunningWave], steps: Steps, random: Random, step_limit: int, kernel: str, base: int
) -> None:
    while unfinished := [wave for wave in waves if not wave.ended]:
        ready = [wave for wave in unfinished if wave.can_run]
        wave = random.choice(ready or unfinished)
        try:
            if not ready:
                raise Fault("every wave waits at a barrier that no other can complete")
            if wave.instructions >= step_limit:
                raise Fault(f"the wave has not ended within the step limit of {step_limit:,} instructions")
            wave.run(steps, min(random.choice(_TURNS), step_limit - wave.instructions))
        except Fault as fault:
            fault.kernel, fault.address = kernel, (wave.step_pc if wave.step else wave.pc) - base
            fault.instruction = wave.step.instruction.text(physical=True) if wave.step else "the entry"
            raise


def _integer(name: str, value: object, lowest: int, highest: int) -> int:
    if not isinstance(value, int | np.integer) or not lowest <= int(value) <= highest:
        raise BadInput(f"{name} must be an integer from {lowest} to {highest:,}")
    return int(value)


def _extents(name: str, value: int | Sequence[int], limit: int) -> Extents:
    given = value if isinstance(value, Sequence) else [value]
    if not 1 <= len(given) <= 3:
        raise BadInput(f"{name} must have one, two or three extents")
    x, y, z, *_ = [*(_integer(f"each extent of {name}", extent, 1, limit) for extent in given), 1, 1]
    if x * y * z > limit:
        raise BadInput(f"the extents of {name} multiply to more than the limit of {limit:,}")
    return x, y, z
