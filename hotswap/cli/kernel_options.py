"""The options that `compile` and `sweep` share."""

import ast
from argparse import ArgumentParser, ArgumentTypeError
from typing import Any


def configure(parser: ArgumentParser, metavar: str, meaning: str) -> None:
    parser.add_argument("source", metavar="KERNEL.py", help="a Python file with a tile.kernel; it is run")
    parser.add_argument("--kernel", metavar="NAME", help="needed if the file has more than one")
    parser.add_argument(
        "-D", dest="definitions", action="append", default=[], type=_split, metavar=metavar, help=meaning
    )


def value(text: str) -> Any:
    """A Python literal, or else the text itself."""
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _split(text: str) -> tuple[str, str]:
    name, equals, rest = text.partition("=")
    if not equals or not name.isidentifier():
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, rest
