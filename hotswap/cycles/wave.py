"""One wave that issues an instruction a cycle, in order, unless something holds it up."""

from collections.abc import Iterable

from hotswap.isa.timing import SLOW_LDS_LATENCY

# No source gives the time of a tensor copy. This is LLVM's latency for one load from global memory.
COPY_LATENCY = 320


class Kind:
    """What a step does with its amount. Plain integers, which are much quicker than an enum's members."""

    PLAIN = 0  # its result is ready after so many cycles
    VECTOR = 1  # the same, and counts in va_vdst until then
    PAUSE = 2  # holds the wave for so many more cycles
    LDS = 3
    MEMORY = 4  # is acknowledged at once
    COPY = 5  # is acknowledged when it is done
    MATRIX = 6  # holds the matrix unit for so many cycles
    SCALED_MATRIX = 7  # the same, and counts twice in va_vdst
    WAIT_LDS = 8  # each of these leaves so many in flight
    WAIT_VECTOR = 9
    WAIT_REPLAY = 10
    WAIT_COPY = 11


# A kind, an amount, and how many steps back each of the producers of its sources is.
Step = tuple[int, int, tuple[int, ...]]


def finishing_times(steps: Iterable[Step], factor: int) -> list[int]:
    """The cycle in which the wave is done with each step, counted from 1."""
    clock = matrix_free = 0
    times: list[int] = []
    ready: list[int] = []  # for each step, when a later one can read its result
    vectors: list[int] = []  # these three hold the times at which operations leave a counter
    lds: list[int] = []
    replayable: list[int] = []
    copies: list[int] = []  # positions in `replayable`
    acknowledged = 0  # how many of those a wait has covered
    plain, vector = Kind.PLAIN, Kind.VECTOR  # nearly every step is one of these
    for kind, amount, producers in steps:
        clock += 1
        for distance in producers:
            if ready[-distance] > clock:
                clock = ready[-distance]
        latency = 0
        if kind == plain:
            latency = amount
        elif kind == vector:
            latency = amount
            vectors.append(clock + amount)
        elif kind == Kind.PAUSE:
            clock += amount
        elif kind == Kind.LDS:
            lds.append(clock + SLOW_LDS_LATENCY)
        elif kind == Kind.WAIT_LDS:
            if amount < len(lds):
                clock = max(clock, lds[-1 - amount])
        elif kind == Kind.MEMORY:
            replayable.append(0)
        elif kind == Kind.WAIT_VECTOR:
            vectors = sorted([time for time in vectors if time > clock])
            if amount < len(vectors):
                clock = vectors[-1 - amount]
        elif kind == Kind.WAIT_REPLAY:
            covered = max(acknowledged, len(replayable) - amount)
            clock, acknowledged = max([clock, *replayable[acknowledged:covered]]), covered
        elif kind == Kind.COPY:
            copies.append(len(replayable))
            replayable.append(clock + COPY_LATENCY)
        elif kind == Kind.WAIT_COPY:
            # The kernel's author is taken to have started these early enough.
            while len(copies) > amount:
                replayable[copies.pop(0)] = 0
        else:
            clock, latency = max(clock, matrix_free), amount
            matrix_free = clock + amount
            vectors += [clock + factor * amount] * (2 if kind == Kind.SCALED_MATRIX else 1)
        ready.append(clock + latency)
        times.append(clock)
    return times
