"""Print what a C program needs to compile and link against libhotswap."""

import os
import re
import sys
from argparse import ArgumentParser, Namespace

from hotswap import runtime
from hotswap.cli import process
from hotswap.errors import BadInput

EXAMPLES = ["hotswap config --cflags --libs"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="the compiler's flags")
    parser.add_argument("--libs", action="store_true", help="the linker's flags, with the run-time path")
    parser.add_argument("--library", action="store_true", help="the path of libhotswap.so, on its own line")


def run(options: Namespace) -> int:
    if not (options.cflags or options.libs or options.library):
        raise BadInput("config needs --cflags, --libs or --library")
    library = runtime.library()
    flags = [f"-I{runtime.INCLUDE}"] if options.cflags else []
    if options.libs:
        # -Wl would split a path at its commas.
        flags += [f"-L{runtime.HOME}", "-lhotswap", "-Xlinker", "-rpath", "-Xlinker", runtime.HOME]
    lines = [" ".join(map(_escaped, flags))] if flags else []
    for line in [*lines, library] if options.library else lines:
        sys.stdout.buffer.write(os.fsencode(line) + b"\n")
    return process.DONE


def _escaped(flag: str) -> str:
    """With backslashes, as pkg-config does it, for `make` and `eval`."""
    return re.sub(r"""[\s"'\\$`&;|<>()*?#]""", r"\\\g<0>", flag)
