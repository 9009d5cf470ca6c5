"""Progress on standard error: a bar on a terminal, and a line now and then in a log. Short jobs show none."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Self

from hotswap import lazy

if TYPE_CHECKING:
    import rich.progress

QUIET_SECONDS = 1.0
BAR_SECONDS, LOG_SECONDS = 0.1, 10.0


class Progress:
    def __init__(self, activity: str) -> None:
        self._activity, self._is_terminal = activity, sys.stderr.isatty()
        self._due = time.monotonic() + QUIET_SECONDS
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._due = float("inf")  # Threads may go on reporting after Ctrl-C.
        self.clear()

    def show(self, done: int, total: int) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + (BAR_SECONDS if self._is_terminal else LOG_SECONDS)
        if self._is_terminal:
            self._draw(done, max(total, 1))
        else:
            print(f"hotswap: {self._activity}: {done / max(total, 1):.0%}", file=sys.stderr, flush=True)

    def pulse(self) -> None:
        """For a job whose size is unknown. A log would learn nothing from it."""
        if self._is_terminal and (now := time.monotonic()) >= self._due:
            self._due = now + BAR_SECONDS
            self._draw(0, None)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _draw(self, done: int, total: int | None) -> None:
        if self._bar is None:
            self._bar = lazy.rich_progress.Progress(
                console=lazy.terminal.console(sys.stderr),
                transient=True,
                auto_refresh=False,  # It would start a thread, and the job forks.
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task(self._activity, completed=done, total=total)
            self._bar.start()
            self._bar.console.show_cursor()  # A job that is killed could not bring it back.
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, refresh=True)
