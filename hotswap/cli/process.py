"""What every command owes its process: a quick start, the exit statuses, and errors without tracebacks."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from hotswap import lazy
from hotswap.errors import BadInput, Refused, RefusedSite, printable, unexpected
from hotswap.tuning import STANDARD_ERROR, tune

DONE, REFUSED, BAD_INPUT = 0, 1, 2
# What a shell reports for a process that SIGINT or SIGPIPE ends.
INTERRUPTED, BROKEN_PIPE = 130, 141
MAX_SITES_SHOWN = 20


class Parser(argparse.ArgumentParser):
    """Gives errors in one line, and takes no abbreviations, which a new option could make ambiguous."""

    def __init__(
        self, formatter_class: type[argparse.HelpFormatter] = argparse.HelpFormatter, **settings: Any
    ) -> None:
        # Adding an argument makes a formatter, which imports `shutil` and its codecs unless it has a width.
        super().__init__(allow_abbrev=False, formatter_class=partial(formatter_class, width=80), **settings)
        self._fitting_the_terminal = formatter_class

    def format_help(self) -> str:
        self.formatter_class = self._fitting_the_terminal
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


class _Messages(io.FileIO):
    """Standard error. A message that cannot be shown changes neither the work nor the exit status."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def enter(run: Callable[[Sequence[str]], int]) -> int:
    """Call `run` on the command line of a process that does nothing else."""
    tune()
    try:
        _prepare_streams()
        return run(sys.argv[1:])
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    finally:
        # Python waits for threads at exit, where Ctrl-C would print a traceback.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        _drop_unwritable_output()


def _prepare_streams() -> None:
    """Python leaves a closed stream as None, and `print` takes that for standard output."""
    sys.stdout = sys.stdout or io.TextIOWrapper(io.FileIO(os.devnull, "w"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    messages = io.BufferedWriter(_Messages(STANDARD_ERROR, "w", closefd=False))
    sys.stderr = io.TextIOWrapper(messages, sys.stdout.encoding, "backslashreplace", line_buffering=True)


def guard(command: Callable[[], int]) -> int:
    """Run `command`, turning each failure into a message and an exit status."""
    try:
        status = command()
        print(end="", flush=True)
        return status
    except Refused as refusal:
        complain_of_refusal(refusal.sites)
        return REFUSED
    except BadInput as error:
        complain(str(error))
    except BrokenPipeError:
        return BROKEN_PIPE
    except OSError as error:
        complain(str(error.strerror or error))
    except Exception as error:
        complain(unexpected(error))
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    return BAD_INPUT


def complain(message: str) -> None:
    print(f"hotswap: {printable(message)}", file=sys.stderr)


def complain_of_refusal(sites: Sequence[RefusedSite]) -> None:
    complain(f"refused: {counted(len(sites), 'site')} cannot be rewritten safely, so nothing was written")
    print(*refusal_lines(sites), sep="\n", file=sys.stderr)


def refusal_lines(sites: Sequence[RefusedSite]) -> list[str]:
    steps = step_lines(lazy.advice.next_steps(sites))
    if sys.stderr.isatty():  # A log keeps the whole symbols.
        named = [
            site._replace(kernel=lazy.terminal.kernel_name(site.kernel)) for site in sites[:MAX_SITES_SHOWN]
        ]
        sites = [*named, *sites[MAX_SITES_SHOWN:]]
    return [*site_lines(sites), *steps]


def step_lines(steps: Sequence[str]) -> list[str]:
    return [f"  next step: {printable(step)}" for step in steps]


def site_lines(sites: Sequence[object]) -> list[str]:
    lines = [f"  {printable(str(site))}" for site in sites[:MAX_SITES_SHOWN]]
    if len(sites) > MAX_SITES_SHOWN:
        lines.append(f"  and {len(sites) - MAX_SITES_SHOWN:,} more")
    return lines


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _drop_unwritable_output() -> None:
    """Python flushes standard output again at exit, and would print the failure that `guard` has handled."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def unsupported_lines(path: str, reasons: Sequence[str]) -> list[str]:
    if not reasons:
        return []
    return [f"{printable(path)}: unsupported:", *site_lines(reasons), *step_lines([lazy.advice.UNSUPPORTED])]


def note_lines(path: str, notes: Sequence[str]) -> list[str]:
    return [f"{printable(path)}: {note}" for note in notes]
