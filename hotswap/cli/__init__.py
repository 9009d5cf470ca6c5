"""The `hotswap` command.

A command is a module with `configure(parser)` and `run(options) -> exit status`. Start-up time is load
time for a program that waits on a rewrite, so a command imports NumPy and the rewriter only as it runs.
"""

import argparse
from collections.abc import Sequence

from hotswap.cli import process
from hotswap.cli.commands import (
    cache,
    compile,
    config,
    diff,
    disasm,
    execute,
    rewrite,
    rules,
    scan,
    sweep,
    verify,
)
from hotswap.cli.commands import run as run_command

COMMANDS = {
    "scan": scan,
    "rewrite": rewrite,
    "exec": execute,
    "rules": rules,
    "disasm": disasm,
    "diff": diff,
    "run": run_command,
    "verify": verify,
    "compile": compile,
    "sweep": sweep,
    "cache": cache,
    "config": config,
}


def main() -> int:
    return process.enter(run)


def run(arguments: Sequence[str]) -> int:
    parser = process.Parser(
        prog="hotswap",
        description="Rewrite AMDGPU code objects built for gfx1250 stepping B0 to run on stepping A0.",
        epilog="Exit status: 0 done or nothing to do; 1 refused, or a check found something; "
        "2 bad input or usage.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.configure(command)
    options = parser.parse_args(arguments)
    return process.guard(lambda: options.run(options))


class _Version(argparse.Action):
    """Unlike argparse's own action, this reads the package's metadata, which is slow, only if asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("hotswap", version("hotswap"))
        parser.exit()
