"""Progress on standard error: a bar on a terminal, and a line now and then in a log. Short jobs show none."""

import sys
import time
from typing import Self

QUIET_SECONDS = 1.0
BAR_SECONDS, LOG_SECONDS = 0.1, 10.0
BAR_WIDTH = 30


class Progress:
    def __init__(self, activity: str) -> None:
        self._activity, self._is_terminal = activity, sys.stderr.isatty()
        self._due = time.monotonic() + QUIET_SECONDS
        self._is_drawn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def show(self, done: int, total: int) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + (BAR_SECONDS if self._is_terminal else LOG_SECONDS)
        fraction = done / max(total, 1)
        if self._is_terminal:
            bar = "#" * round(BAR_WIDTH * fraction)
            print(
                f"\r{self._activity} [{bar:<{BAR_WIDTH}}] {fraction:4.0%}",
                end="",
                file=sys.stderr,
                flush=True,
            )
            self._is_drawn = True
        else:
            print(f"hotswap: {self._activity}: {fraction:.0%}", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._is_drawn:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
            self._is_drawn = False
