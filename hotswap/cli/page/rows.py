"""What the page says of each kernel."""

import os
import re
from typing import NamedTuple

from hotswap.api.cost.records import Kernel, Span
from hotswap.cli import cost_text, kernel_names
from hotswap.errors import printable


class Row(NamedTuple):
    """The script reads these fields by name."""

    name: str
    symbol: str  # empty if it is the name
    place: str
    anchor: str  # of its listing, if it has one
    slowdown: Span
    label: str  # the slowdown in words
    before: Span | None  # cycles; None if its code is left alone
    after: Span | None
    rules: tuple[str, ...]  # on its main pass
    effects: tuple[str, ...]
    has_loop: bool
    is_slower: bool
    loses_occupancy: bool
    changes_rounding: bool


def row(kernel: Kernel, root: str, anchor: str) -> Row:
    """Its place is given from `root`, the input."""
    name = kernel_names.shortened(kernel.name)
    inner = kernel.path.removeprefix(root).lstrip(os.sep)
    return Row(
        name=printable(name),
        symbol="" if name == kernel.name else printable(kernel.name),
        place=printable(": ".join(filter(None, (inner, kernel.member)))),
        anchor=anchor,
        slowdown=Span(*(round(end, 4) for end in kernel.slowdown)),
        label=typeset(cost_text.ratio(kernel.slowdown)) if kernel.main or kernel.sites else "unchanged",
        before=kernel.main.before if kernel.main else None,
        after=kernel.main.after if kernel.main else None,
        rules=tuple(kernel.rules),
        effects=tuple(map(typeset, cost_text.effects(kernel))),
        has_loop=kernel.has_loop,
        is_slower=kernel.is_slower,
        loses_occupancy=kernel.loses_occupancy,
        changes_rounding=bool(kernel.rounding),
    )


def typeset(text: str) -> str:
    """Give the ranges and ratios of the plain text their proper signs."""
    text = re.sub(r"(?<=\d)-(?=\d)", "\N{EN DASH}", text)
    return re.sub(r"(?<=\.\d\d)x", "\N{MULTIPLICATION SIGN}", text)
