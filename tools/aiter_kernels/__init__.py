"""AITER's kernels as problems for check_aiter.py. Each module yields some from `problems(full)`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Problem(NamedTuple):
    file: str  # the code object's name
    arguments: list[Any]  # each run gets its own copies of the arrays
    options: dict[str, Any]  # for `launch`
    result: Callable[[list[Any]], NDArray[Any]]  # from the arguments after a run
    expected: NDArray[Any]
    tolerance: float | NDArray[Any] = 0  # the largest difference that rounding explains
