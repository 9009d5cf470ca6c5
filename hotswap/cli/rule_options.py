"""Choosing rules and showing how often they match, for `scan` and `rewrite` alike."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from hotswap.errors import BadInput, printable

# The rewriter has these too, but parsing a command line must not import it.
PLACEMENTS, K128_FORMS = ("auto", "trampoline", "inline"), ("split", "fused")


def configure(parser: ArgumentParser) -> None:
    for flag, purpose in (("--enable", "turn on an opt-in rule"), ("--disable", "turn off a rule")):
        parser.add_argument(flag, action="append", default=[], metavar="RULE", help=f"{purpose}; repeatable")


def check(options: Namespace) -> None:
    """Reject a wrong rule name once, and before it can be blamed on an input."""
    if named := [*options.enable, *options.disable]:
        from hotswap.rewriter.registry import all_rules

        known = [rule.name for rule in all_rules()]
        if unknown := [name for name in named if name not in known]:
            raise BadInput(f"no rule is called {unknown[0]!r}; the rules are {', '.join(known)}")


def count_lines(counts: Mapping[str, int]) -> list[str]:
    return [f"  {printable(rule):<20}{count:>9,}" for rule, count in counts.items()]
