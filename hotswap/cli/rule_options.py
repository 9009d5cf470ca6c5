"""Choosing rules and showing how often they match, for `scan` and `rewrite` alike."""

from argparse import Namespace
from collections.abc import Mapping

from hotswap import lazy
from hotswap.errors import BadInput, printable
from hotswap.options import Options, from_arguments


def checked(arguments: Namespace) -> Options:
    """Reject a wrong rule name once, and before it can be blamed on an input."""
    options = from_arguments(arguments)
    for name in (*options.enable, *options.disable):
        check_name(name)
    return options


def check_name(name: str) -> None:
    known = [rule.name for rule in lazy.registry.all_rules()]
    if name in known:
        return
    meant = name.lower().replace("_", "-")
    near = [each for each in known if meant and meant in each] or lazy.difflib.get_close_matches(meant, known)
    hint = f"did you mean {' or '.join(near)}?" if near else f"the rules are {', '.join(known)}"
    raise BadInput(f"no rule is called {name!r}; {hint}")


def count_lines(counts: Mapping[str, int]) -> list[str]:
    return [f"  {printable(rule):<20}{count:>9,}" for rule, count in counts.items()]
