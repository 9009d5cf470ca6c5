"""Output for people: Rich's tables and colour and short kernel names on a terminal, plain text elsewhere.

All that is printed here is text, never markup, and its control characters are escaped. Rich honours NO_COLOR.
`kernel_names` has `--kernel PATTERN`, and `progress` the progress bar.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TextIO

from hotswap import lazy
from hotswap.errors import printable

if TYPE_CHECKING:
    from rich.console import Console

# Rich's styles, by meaning.
HEADING, GOOD, WARNING, BAD, ASIDE = "bold", "green", "yellow", "red", "dim"


class Column(NamedTuple):
    heading: str
    is_number: bool = False
    style: str = ""


def is_terminal() -> bool:
    return sys.stdout.isatty()


def console(stream: TextIO) -> Console:
    return lazy.rich_console.Console(file=stream, markup=False, emoji=False, highlight=False)


def kernel_name(name: str) -> str:
    """Demangled and shortened on a terminal. Elsewhere it is the symbol, which other tools take."""
    return printable(lazy.kernel_names.shortened(name) if is_terminal() else name)


def print_line(text: str, style: str = "") -> None:
    print_lines([(printable(text), style)])


def print_lines(lines: Iterable[tuple[str, str]]) -> None:
    """Print each text in its style, quickly enough for a listing. The texts must be `printable` already."""
    screen = console(sys.stdout) if is_terminal() else None
    for text, style in lines:
        if screen and style:
            screen.out(text, style=style)
        else:
            print(text)


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[str]]) -> None:
    """No cell is ever cut: a terminal folds what is too wide, and elsewhere a row is one line."""
    cells = [[printable(cell) for cell in row] for row in rows]
    if is_terminal():
        _print_rich_table(columns, cells)
    else:
        _print_plain_table(columns, [[column.heading for column in columns], *cells])


def _print_rich_table(columns: Sequence[Column], rows: list[list[str]]) -> None:
    table = lazy.rich_table.Table(box=lazy.rich_box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for heading, is_number, style in columns:
        table.add_column(heading, justify="right" if is_number else "left", style=style, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console(sys.stdout).print(table)


def _print_plain_table(columns: Sequence[Column], rows: list[list[str]]) -> None:
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        padded = (
            cell.rjust(width) if column.is_number else cell.ljust(width)
            for cell, column, width in zip(row, columns, widths, strict=True)
        )
        print("  " + "  ".join(padded).rstrip())
