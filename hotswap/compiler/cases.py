"""What `hotswap sweep` tries a kernel on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from hotswap.compiler.frontend.kernel import Kernel

Sampler = Callable[..., tuple[Sequence[Any], Mapping[str, Any]]]


class Case(NamedTuple):
    kernel: Kernel
    name: str
    configs: Mapping[str, Sequence[Any]]
    sizes: Sequence[Mapping[str, Any]]
    sample: Sampler | None
    tolerance: float = 0.0


def case(
    kernel: Kernel,
    *,
    configs: Mapping[str, Sequence[Any]] | None = None,
    sizes: Sequence[Mapping[str, Any]] = ({},),
    tolerance: float = 0.0,
) -> Callable[[Sampler], Case]:
    """Every combination of `configs` is compiled, and run at each of `sizes`.

    The decorated function takes a NumPy generator and one size's keys. It returns the kernel's arguments, and
    what some of them should hold afterwards, by name. `tolerance` is both relative and absolute.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError("case needs the kernel that it tries: write @case(kernel)")
    return lambda sample: Case(kernel, sample.__name__, configs or {}, sizes, sample, tolerance)
