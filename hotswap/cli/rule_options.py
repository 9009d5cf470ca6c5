"""Choosing rules and showing how often they match, for `scan` and `rewrite` alike."""

from argparse import Namespace
from collections.abc import Mapping

from hotswap import lazy
from hotswap.errors import BadInput, printable
from hotswap.options import Options, from_arguments


def checked(arguments: Namespace) -> Options:
    """Reject a wrong rule name once, and before it can be blamed on an input."""
    options = from_arguments(arguments)
    if named := [*options.enable, *options.disable]:
        known = [rule.name for rule in lazy.registry.all_rules()]
        if unknown := [name for name in named if name not in known]:
            raise BadInput(f"no rule is called {unknown[0]!r}; the rules are {', '.join(known)}")
    return options


def count_lines(counts: Mapping[str, int]) -> list[str]:
    return [f"  {printable(rule):<20}{count:>9,}" for rule, count in counts.items()]
