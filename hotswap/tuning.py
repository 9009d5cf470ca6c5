"""Settings for a process that does nothing but hotswap's work. The library never applies them to its host."""

import atexit
import gc
import os

STANDARD_ERROR = 2


def tune() -> None:
    """Call before NumPy is imported: BLAS starts a thread for each core as it loads, and none is used."""
    _reserve_standard_descriptors()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A rewrite makes many small records and hardly any cycles.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)  # spares the collection at exit
    # Freeing one large block makes glibc keep such blocks for reuse, where it would otherwise map and fault
    # in fresh pages for every temporary array. Nothing is written to it, so it costs nothing.
    bytes(31 << 20)


def _reserve_standard_descriptors() -> None:
    """A file that took the number of a closed stream would get what is written to that stream.

    A program that takes this process's place finds them closed again.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STANDARD_ERROR:
        pass
    os.close(descriptor)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
