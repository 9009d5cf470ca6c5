"""The `hotswap` command.

A command is a module with `configure(parser)` and `run(options) -> exit status`. `--help` imports them all,
so each reaches NumPy and the rewriter through `hotswap.lazy`.
"""

from collections.abc import Sequence
from importlib import import_module

from hotswap.cli import process
from hotswap.version import VERSION

# Each command, and its module in `commands`.
COMMANDS = {
    "scan": "scan",
    "rewrite": "rewrite",
    "undo": "undo",
    "exec": "execute",
    "rules": "rules",
    "disasm": "disasm",
    "diff": "diff",
    "extract": "extract",
    "run": "run",
    "verify": "verify",
    "compile": "compile",
    "sweep": "sweep",
    "cache": "cache",
    "config": "config",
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
    parser.add_argument(
        "--version", action="version", version=f"hotswap {VERSION}", help="show the version and exit"
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    wanted = arguments[:1] if arguments and arguments[0] in COMMANDS else list(COMMANDS)
    for name in wanted:
        module = import_module(f"hotswap.cli.commands.{COMMANDS[name]}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.configure(command)
    options = parser.parse_args(arguments)
    return process.guard(lambda: options.run(options))
