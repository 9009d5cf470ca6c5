"""What `hotswap cost` finds. Its text, its JSON and its page are all made from these records."""

from typing import NamedTuple

from hotswap.errors import RefusedSite

ESTIMATES = "All figures are estimates from a cycle model of one wave. Nothing was measured on a GPU."
NOTICEABLE = 1.005  # a smaller ratio is shown as 1.00


class Span(NamedTuple):
    """The lower and the higher of the model's two answers."""

    low: float
    high: float


NO_SLOWDOWN = Span(1.0, 1.0)


class PassCost(NamedTuple):
    """One trip round a loop, or the longest way through a kernel that has none."""

    address: int  # in the original
    is_loop: bool
    before: Span  # cycles
    after: Span
    slowdown: Span


class Alternative(NamedTuple):
    options: str  # flags of `hotswap rewrite`
    slowdown: Span


class Extra(NamedTuple):
    instruction: str  # a mnemonic
    cycles: Span  # how many more are spent at it, stalls included


class Kernel(NamedTuple):
    name: str  # as the object has it, so it may hold anything
    path: str
    member: str  # the object's place in a container
    row: int  # among the kernels of its object
    main: PassCost | None  # None if the rewrite leaves its code alone
    loops: tuple[PassCost, ...]  # by address: the main one, and each that the rewrite changes
    rules: dict[str, int]  # the sites on the main pass, most first
    sites: dict[str, int]  # those in all its code, and in functions that it shares
    waves: tuple[int, int]  # that fit on a SIMD, before and after
    rounding: tuple[str, ...]  # each way in which results may differ
    is_partial: bool = False  # what its calls and computed jumps lead to is left out
    cheaper: tuple[Alternative, ...] = ()  # cheapest first
    extra: tuple[Extra, ...] = ()  # where most of the main pass's added cycles go, most first

    @property
    def slowdown(self) -> Span:
        return self.main.slowdown if self.main else NO_SLOWDOWN

    @property
    def has_loop(self) -> bool:
        return bool(self.loops)

    @property
    def is_slower(self) -> bool:
        return self.slowdown.high >= NOTICEABLE

    @property
    def loses_occupancy(self) -> bool:
        return self.waves[1] < self.waves[0]


def rank(kernel: Kernel) -> tuple[bool, bool, float, float, bool]:
    """Slower loops come first, since they run many times, then slower kernels with no loop, then the rest."""
    low, high = kernel.slowdown
    return not kernel.is_slower, not kernel.has_loop, -high, -low, kernel.main is None


class Line(NamedTuple):
    address: int
    text: str
    stall: Span  # the cycles that it takes beyond its own one
    is_changed: bool  # before: it is removed or replaced; after: it is added


class Listing(NamedTuple):
    """A kernel's main pass, instruction by instruction as it runs."""

    kernel: Kernel
    before: list[Line]
    after: list[Line]


class Remark(NamedTuple):
    path: str
    message: str


class Costs(NamedTuple):
    kernels: list[Kernel]  # by `rank`
    listings: list[Listing]  # of the first kernels, as many as were asked for
    options: str  # the flags of the rewrite, or "" if one was given
    # The kernels of the objects that these three name are missing from `kernels`.
    refused: list[tuple[str, RefusedSite]]  # each with its path
    unsupported: list[Remark]
    errors: list[Remark]
    warnings: list[Remark]
