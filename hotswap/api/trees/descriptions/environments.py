"""Python's virtual environments, whose scripts name the environment by its absolute path."""

import os
import re
from contextlib import suppress

from hotswap.api.trees import walk
from hotswap.errors import BadInput, printable

MARK = "pyvenv.cfg"
# A script's interpreter, as installers write it for short paths and for long, and what `activate` sets.
HOME = re.compile(
    rb"""^(?:#!|'''exec' ["']?)(/.*?)/bin/python|^\s*(?:export )?VIRTUAL_ENV=["']?(/[^"'\n]*)""", re.M
)


def warnings(environment: str) -> tuple[str, ...]:
    """Of scripts that lead to another environment."""
    scripts = os.path.join(environment, "bin")
    for name in sorted(os.listdir(scripts)) if os.path.isdir(scripts) else ():
        with suppress(BadInput):
            path = os.path.join(scripts, name)
            found = HOME.search(next(walk.pieces(path), b"")[:8192]) if os.path.isfile(path) else None
            home = os.fsdecode(found[1] or found[2]) if found else environment
            if os.path.isfile(os.path.join(home, MARK)) and not os.path.samefile(home, environment):
                return (
                    f"the scripts of this virtual environment, such as bin/{printable(name)}, still run "
                    f"{printable(home)} and its code; rewrite that with --in-place --backup DIR instead",
                )
    return ()
