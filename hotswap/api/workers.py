"""Worker processes. The parent handles Ctrl-C, and a worker does not outlive a parent that is killed.

Each has a pipe of its own and one task at a time, so that its death loses that task alone. In the standard
library's pool it loses every task, and a death in the middle of an answer hangs the parent.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import TypeVar

from hotswap.errors import BadInput
from hotswap.tuning import tune

Answer = TypeVar("Answer")


class Died(BadInput):
    """A worker ended before it answered."""


class Closed(BaseException):
    """Unwinds a thread that outlasts its run. It is no failure of the file at hand, so none handles it."""


@contextmanager
def interrupts_held() -> Iterator[None]:
    """A process that is started meanwhile inherits this, so Ctrl-C cannot reach it before `start_worker`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_worker() -> None:
    """What each worker does first."""
    tune()
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _serve(connection: Connection) -> None:
    start_worker()
    with suppress(EOFError, OSError, MemoryError):  # The parent has gone, or will report this death.
        while True:
            connection.send(_outcome(connection.recv()))


def _outcome(task: Callable[[], Answer]) -> Answer | Exception:
    try:
        return task()
    except Exception as error:
        return error


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=[theirs], daemon=True)
        resource_tracker.ensure_running()  # Left to `start`, this would let interrupts through again.
        with theirs, interrupts_held():
            self.process.start()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


class Pool:
    """Starts up to `size` workers as they are needed. `run` may be called from several threads."""

    def __init__(self, size: int) -> None:
        self._places, self._lock = threading.Semaphore(size), threading.Lock()
        self._idle: list[_Worker] = []
        self._is_closed = False

    def run(self, task: Callable[[], Answer]) -> Answer:
        with self._places:
            worker = self._take()
            try:
                worker.connection.send(task)
                outcome: Answer | Exception = worker.connection.recv()
            except BaseException as error:
                worker.stop()
                if isinstance(error, EOFError | OSError):
                    raise Died("a worker process died, perhaps for lack of memory; try --jobs 1") from error
                raise
            self._give_back(worker)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        """A task that is under way finishes, and its worker then stops. No other begins."""
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop().stop()

    def _take(self) -> _Worker:
        with self._lock:
            if self._is_closed:
                raise Closed
            while self._idle:
                if (worker := self._idle.pop()).process.is_alive():
                    return worker
                worker.stop()
        return _Worker()

    def _give_back(self, worker: _Worker) -> None:
        with self._lock:
            if self._is_closed:
                worker.stop()
            else:
                self._idle.append(worker)
