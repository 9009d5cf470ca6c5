"""The `hotswap` command.

A command is a module with a one-line docstring, `EXAMPLES` (a list of command lines), `configure(parser)` and
`run(options) -> exit status`. `--help` imports them all, so each reaches NumPy, the rewriter and Rich through
`hotswap.lazy`.
"""

import re
from argparse import RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from hotswap import lazy
from hotswap.cli import process
from hotswap.version import VERSION

# Each command, and its module in `commands`, in the order of `--help`.
COMMANDS = {
    "scan": "rewriting.scan",
    "rewrite": "rewriting.rewrite",
    "undo": "rewriting.undo",
    "rules": "rewriting.rules",
    "verify": "checking.verify",
    "cost": "checking.cost",
    "compare": "checking.compare",
    "diff": "checking.diff",
    "disasm": "checking.disasm",
    "extract": "checking.extract",
    "exec": "loading.execute",
    "cache": "loading.cache",
    "config": "loading.config",
    "compile": "kernels.compile",
    "run": "kernels.run",
    "sweep": "kernels.sweep",
}
# Each folder of `commands`, and its heading in `--help`.
USES = {
    "rewriting": "rewrite files",
    "checking": "check and inspect a rewrite",
    "loading": "rewrite at load time",
    "kernels": "write and run kernels",
}
HELP_WIDTH = 78
DESCRIPTION = "Rewrite AMDGPU code objects built for gfx1250 stepping B0 to run on A0."
EPILOG = """\
`hotswap COMMAND --help` gives a command's options and examples.

Exit status: 0 done or nothing to do; 1 refused, or a check found something;
2 bad input or usage."""


class _Parser(process.Parser):
    examples: Sequence[str] = ()

    def format_help(self) -> str:
        """The examples follow what argparse wraps, so that each stays one line that can be pasted."""
        lines = "".join(f"  {example}\n" for example in self.examples)
        return super().format_help() + (f"\nexamples:\n{lines}" if lines else "")


def main() -> int:
    return process.enter(run)


def run(arguments: Sequence[str]) -> int:
    parser = parser_for(arguments)
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        is_number = "arguments" in options and any(re.match(r"-(\.?\d|inf|nan)", each) for each in unknown)
        hint = "; to pass such a number, put the options first, then --, then the kernel's arguments"
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint if is_number else ''}")
    return process.guard(lambda: options.run(options))


def parser_for(arguments: Sequence[str]) -> process.Parser:
    """A parser that knows only the command that `arguments` name, if they name one: that starts sooner."""
    is_named = bool(arguments) and arguments[0] in COMMANDS
    parser = _Parser(
        prog="hotswap",
        description=None if is_named else _overview(),
        epilog=EPILOG,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action="version", version=f"hotswap {VERSION}", help="show the version and exit"
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True, help="one of the commands above")
    for name in arguments[:1] if is_named else COMMANDS:
        module = _module(name)
        command = commands.add_parser(name, description=module.__doc__)
        command.examples = module.EXAMPLES
        command.set_defaults(run=module.run)
        module.configure(command)
    return parser


def _module(name: str) -> ModuleType:
    return import_module(f"hotswap.cli.commands.{COMMANDS[name]}")


def _overview() -> str:
    lines = [DESCRIPTION]
    for folder, heading in USES.items():
        lines += ["", f"{heading}:"]
        for name, module in COMMANDS.items():
            if module.startswith(f"{folder}."):
                entry = f"    {name:<9}{_module(name).__doc__}"
                lines += lazy.textwrap.wrap(entry, HELP_WIDTH, subsequent_indent=" " * 13)
    return "\n".join(lines)
