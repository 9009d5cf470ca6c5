"""Shares the search of a large tree among processes. Threads would spend their time taking turns.

It only saves time: a file that gets no answer here, for whatever reason, is left to the caller.
"""

import threading
from collections.abc import Iterator
from concurrent import futures
from contextlib import suppress
from functools import partial

from hotswap import containers, lazy
from hotswap.api import audit
from hotswap.api.audit import Audit, Exclusions
from hotswap.api.trees import walk
from hotswap.containers.base import HEAD_BYTES
from hotswap.containers.search import sieve
from hotswap.containers.search.source import Source
from hotswap.options import Options
from hotswap.tuning import cores

MOST_PROCESSES = 4  # so that memory does not grow with the cores
SHARE_BYTES = 32 << 20
OPENING_BYTES = 128 << 10  # Opening a file takes as long as searching this much.


def audits(prefix: str, entries: list[walk.Entry], options: Options, exclude: Exclusions) -> dict[str, Audit]:
    """By path, for files that no format claims."""
    shares = list(_shares(entries))
    processes = min(cores(), len(shares), MOST_PROCESSES)
    found: dict[str, Audit] = {}
    if processes < 2 or threading.active_count() > 1:  # Another thread's locks would stay held in a fork.
        return found
    # A sandbox may allow no processes or semaphores, and a process may be killed.
    with suppress(OSError, NotImplementedError, futures.BrokenExecutor):
        # Importing NumPy again takes as long as a gigabyte.
        context = lazy.multiprocessing.get_context("fork")
        pool = futures.ProcessPoolExecutor(processes, context, lazy.workers.start_worker)
        try:
            with lazy.workers.interrupts_held():
                searches = pool.map(partial(_search, prefix, options, exclude), shares)
            for answers in searches:
                found |= answers
        finally:
            # A shutdown that Ctrl-C cuts short leaves processes waiting, and the exit waiting for them.
            with lazy.workers.interrupts_held():
                pool.shutdown(cancel_futures=True)
                for orphan in lazy.multiprocessing.active_children():  # of a pool that could start only some
                    orphan.kill()
    return found


def _shares(entries: list[walk.Entry]) -> Iterator[list[str]]:
    """Files larger than a share come first, so that the processes end together."""
    paths, size = [], 0
    for path, status in sorted(entries, key=lambda entry: -(entry.status.st_size // SHARE_BYTES)):
        paths.append(path)
        size += status.st_size + OPENING_BYTES
        if size >= SHARE_BYTES:
            yield paths
            paths, size = [], 0
    if paths:
        yield paths


def _search(prefix: str, options: Options, exclude: Exclusions, paths: list[str]) -> dict[str, Audit]:
    found = {}
    for path in paths:
        with suppress(Exception), walk.opened(prefix + path) as source:
            if not _may_be_claimed(source):
                found[path] = audit.of_unclaimed(source, options, exclude)
    return found


def _may_be_claimed(source: Source) -> bool:
    """As `walk.claimed`, but no large file is read whole."""
    head = source.read(0, HEAD_BYTES)
    if containers.is_object(head):
        return True
    if not containers.may_hold_objects(head) or not sieve.is_worth_reading(source):
        return False
    return source.size > sieve.LARGE_BYTES or containers.recognises(source.read(0, source.size))
