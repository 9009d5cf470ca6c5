"""LLVM's demangler, kept in a process of its own.

A name comes from the input. A few hundred bytes of back-references can stand for terabytes of text, and deep
nesting overflows the demangler's stack. So a child does the work, a line for a line, and a name that ends the
child stays mangled. The child runs this file, which therefore imports nothing of hotswap's.
"""

import atexit
import re
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache

MANGLED = re.compile(r"_Z[\w.$]{1,65536}", re.ASCII)
MOST_LETTERS = 1 << 20
MOST_SECONDS = 0.2  # of processor time, for one name
MOST_FAILURES = 5  # after which no name is tried, so that an object full of such names is still quick


class Demangler:
    def __init__(self) -> None:
        self._child: subprocess.Popen[str] | None = None
        self._failures = 0

    def demangle(self, name: str) -> str:
        if not MANGLED.fullmatch(name) or self._failures >= MOST_FAILURES:
            return name
        if self._child is None:
            self._child = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
            )
        assert self._child.stdin and self._child.stdout
        with suppress(BrokenPipeError):
            print(name, file=self._child.stdin, flush=True)
            if (answer := self._child.stdout.readline()).endswith("\n"):
                return answer[:-1]
        self._failures += 1
        self.close()
        return name

    def close(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.communicate()
            self._child = None


@cache
def shared() -> Demangler:
    demangler = Demangler()
    atexit.register(demangler.close)
    return demangler


def _serve() -> None:
    import pycxxfilt

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin:
        name = answer = line.rstrip("\n")
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        with suppress(ValueError):
            answer = pycxxfilt.itanium_demangle(name) or name
        if len(answer) > MOST_LETTERS:
            return
        print(answer, flush=True)


if __name__ == "__main__":
    _serve()
