"""The built-in rules, and those that installed packages add."""

import os
import re
import sys
from functools import cache
from importlib import import_module

from hotswap import lazy
from hotswap.errors import BadInput, printable
from hotswap.isa import opcode_mask
from hotswap.options import Options
from hotswap.rewriter.pipeline import ChosenRules
from hotswap.rewriter.rule import Rule

GROUP = "hotswap.rules"


@cache
def all_rules() -> tuple[Rule, ...]:
    rules: dict[str, Rule] = {rule.name: rule for rule in import_module("hotswap.patches").RULES}
    for origin, rule in _installed():
        if rule.name in rules:
            raise BadInput(f"the plugin {origin} adds a second rule named {printable(rule.name)}")
        rules[rule.name] = rule
    return tuple(rules.values())


def choose(options: Options) -> ChosenRules:
    on, off = set(options.enable), set(options.disable)
    rules = all_rules()
    known = [rule.name for rule in rules]
    if unknown := sorted(map(str, (on | off) - set(known))):
        raise BadInput(f"no rule is named {printable(unknown[0])}; the rules are {', '.join(known)}")
    if both := sorted(on & off):
        raise BadInput(f"the rule {both[0]} is both enabled and disabled")
    active = tuple(rule for rule in rules if (rule.default or rule.name in on) and rule.name not in off)
    return ChosenRules(active, tuple(rule for rule in rules if rule.default and rule.name in off))


def _installed() -> list[tuple[str, Rule]]:
    if not _any_may_be_installed():
        return []
    found = []
    for entry in sorted(lazy.metadata.entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value)):
        origin = printable(entry.value)
        # Going on without a rule that the user installed could pass an unrepaired object as done.
        try:
            rule = entry.load()
        except Exception as error:
            raise BadInput(f"the plugin {origin} cannot be loaded: {printable(repr(error))}") from error
        if not isinstance(rule, Rule):
            raise BadInput(f"the plugin {origin} is not a rule; decorate it with hotswap.plugin.rule")
        try:
            matches = opcode_mask(rule.opcodes).any()
        except re.error as error:
            raise BadInput(
                f"the opcodes of the plugin {origin} are no regular expression: {error}"
            ) from error
        if not matches:
            raise BadInput(f"the opcodes of the plugin {origin} match no gfx1250 instruction")
        found.append((origin, rule))
    return found


def _any_may_be_installed() -> bool:
    """`importlib.metadata` takes longer than a small rewrite, so first look for the group's name."""
    for directory in sys.path:
        try:
            names = os.listdir(directory or ".")
        except NotADirectoryError:
            return True  # an archive
        except OSError:
            continue
        for name in names:
            if name.lower().endswith((".dist-info", "egg-info")):
                try:
                    with open(os.path.join(directory, name, "entry_points.txt"), "rb") as file:
                        if GROUP.encode() in file.read():
                            return True
                except OSError:
                    continue
    return False
