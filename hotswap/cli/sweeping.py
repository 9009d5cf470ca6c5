"""Builds a kernel in many configurations, for B0 and for A0, and checks each build in the emulator."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hotswap.api.objects import rewrite, scan
from hotswap.compiler import Compiled, Rejection, compile
from hotswap.compiler.cases import Case
from hotswap.compiler.frontend import source
from hotswap.compiler.frontend.kernel import python_error
from hotswap.elf import CodeObject
from hotswap.emulator import launch
from hotswap.errors import BadInput, Error

MOST_CONFIGS = 10_000


@dataclass
class Row:
    """`status` is "correct", "compiled" (there was nothing to run), "wrong", "rejected" or "unplannable"."""

    kernel: str
    case: str
    config: dict[str, Any]
    status: str = "compiled"
    stage: str | None = None
    kind: str | None = None
    reason: str | None = None
    instructions: dict[str, int] = field(default_factory=dict)  # in the object, for each build
    executed: dict[str, int] = field(default_factory=dict)  # over all sizes
    vgprs: dict[str, int] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        """A configuration that does not compile is an answer, not a failure."""
        return self.status in ("wrong", "unplannable")


def load_cases(path: str, kernel: str | None) -> list[Case]:
    """A file without cases gives one that only compiles its kernel."""
    try:
        values = source.run_file(path)
    except Rejection as rejection:
        raise BadInput(str(rejection)) from rejection
    cases = [each for each in values if isinstance(each, Case) and kernel in (None, each.kernel.name)]
    return cases or [Case(source.choose(path, values, kernel), "no case", {}, (), None)]


def sweep(case: Case, overrides: Mapping[str, Sequence[Any]]) -> Iterator[Row]:
    grid = {**case.configs, **overrides}
    if problem := _planning_problem(case, grid):
        yield Row(case.kernel.name, case.name, {}, "unplannable", "plan", *problem)
        return
    for values in itertools.product(*grid.values()):
        row = Row(case.kernel.name, case.name, dict(zip(grid, values, strict=True)))
        try:
            _check(case, row)
        except Rejection as rejection:
            row.status = {"sample": "unplannable", "rewrite": "wrong", "run": "wrong"}.get(
                rejection.stage, "rejected"
            )
            row.stage, row.kind, row.reason = rejection.stage, rejection.kind, str(rejection)
        yield row


def _planning_problem(case: Case, grid: Mapping[str, Sequence[Any]]) -> tuple[str, str] | None:
    if odd := [key for key, values in grid.items() if not isinstance(values, list | tuple | range)]:
        return "bad-configs", f"the values of {odd[0]} must be a list"
    if empty := [key for key, values in grid.items() if not values]:
        return "no-configs", f"there is no value for {empty[0]}"
    if math.prod(map(len, grid.values())) > MOST_CONFIGS:
        return "too-many-configs", f"there are more than {MOST_CONFIGS:,} combinations"
    if not isinstance(case.sizes, Sequence) or not all(isinstance(each, Mapping) for each in case.sizes):
        return "bad-sizes", "sizes must be a list of dicts"
    return ("no-samples", "the case has no sizes") if case.sample and not case.sizes else None


def _check(case: Case, row: Row) -> None:
    for_b0, native = (compile(case.kernel, target, row.config) for target in ("gfx1250-b0", "gfx1250-a0"))
    with _stage("rewrite", "refused", "repaired"):
        repaired = rewrite(for_b0.data).data
    builds = {"b0": (for_b0, for_b0.data), "repaired": (for_b0, repaired), "native": (native, native.data)}
    for build, (_, data) in builds.items():
        row.instructions[build] = scan(data).instructions
        row.vgprs[build] = int(CodeObject(data).kernels.allocated_vgprs[0])
    for size, (build, (compiled, data)) in itertools.product(
        case.sizes if case.sample else (), builds.items()
    ):
        args, expected = _sample(case, size, compiled)
        options, label = compiled.launch_options(args), f"{build} at {size}" if size else build
        if not all(options["grid"]):
            raise Rejection("sample", "empty-grid", f"there is no workgroup to run at {size}")
        with _stage("run", "fault", label):
            run = launch(data, compiled.name, **options, stepping="b0" if build == "b0" else "a0")
        row.executed[build] = row.executed.get(build, 0) + run.instructions
        for name, (found, wanted) in expected.items():
            if not (
                is_close := np.isclose(found, wanted, case.tolerance, case.tolerance, equal_nan=True)
            ).all():
                at = tuple(np.argwhere(~is_close)[0].tolist())
                raise Rejection(
                    "run", "mismatch", f"{label}: {name}{list(at)} is {found[at]}, not {wanted[at]}"
                )
        row.status = "correct"


def _sample(case: Case, size: Mapping[str, Any], compiled: Compiled) -> tuple[Sequence[Any], dict[str, Any]]:
    """The arguments, and for some of them by name, the array and what it should come to hold."""
    assert case.sample is not None
    try:
        sample = case.sample(np.random.default_rng(0), **size)
    except Exception as error:  # the case is the user's own Python
        raise Rejection("sample", "python-error", str(python_error(error, case.kernel.line.file))) from error
    if problem := _sample_problem(sample, compiled):
        raise Rejection("sample", "bad-sample", f"{case.name} {problem}")
    args, expected = sample
    named = dict(zip((argument.name for argument in compiled.module.arguments), args, strict=True))
    return args, {
        name: (named[name], np.broadcast_to(wanted, named[name].shape)) for name, wanted in expected.items()
    }


def _sample_problem(sample: Any, compiled: Compiled) -> str | None:
    names = [argument.name for argument in compiled.module.arguments]
    match sample:
        case [[*args], {**expected}] if expected and len(args) == len(names):
            arrays = {
                name: each for name, each in zip(names, args, strict=True) if isinstance(each, np.ndarray)
            }
        case _:
            return f"must return a list of {len(names)} arguments, and a dict of at least one expected array"
    for name, array in arrays.items():
        if array.dtype == np.float64 or not array.flags.c_contiguous:
            return f"gives {name} as float64 or not contiguous, and the kernel reads its raw bytes"
    for name, wanted in sample[1].items():
        if name not in arrays:
            return f"expects {name!r}, which is not an array among the arguments"
        if np.shape(wanted) not in ((), arrays[name].shape):
            return f"expects shape {np.shape(wanted)} for {name}, which has {arrays[name].shape}"
    return None


@contextmanager
def _stage(stage: str, kind: str, label: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Rejection(stage, kind, f"{label}: {str(error).splitlines()[0]}") from error
