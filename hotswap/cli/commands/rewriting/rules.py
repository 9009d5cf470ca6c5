"""List the rules, or explain one: what it fixes, what it emits, its exactness and its evidence."""

import json
from argparse import ArgumentParser, Namespace

from hotswap import lazy
from hotswap.cli import process, rule_options
from hotswap.errors import printable

FORMAT = 1
FIELDS = ("name", "summary", "exact", "evidence", "default")

EXAMPLES = ["hotswap rules", "hotswap rules ds-2addr"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("rule", metavar="RULE", nargs="?", help="explain this rule in full")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def run(options: Namespace) -> int:
    rules = lazy.registry.all_rules()
    explanation = ""
    if options.rule is not None:
        rule_options.check_name(options.rule)
        rules = tuple(rule for rule in rules if rule.name == options.rule)
        explanation = lazy.rules_page.explanation(options.rule)
    if options.json:
        entries = [{field: getattr(rule, field) for field in FIELDS} for rule in rules]
        if options.rule is not None:
            entries[0]["explanation"] = explanation
        print(json.dumps({"format": FORMAT, "rules": entries}))
        return process.DONE
    for rule in rules:
        results = "bit-exact" if rule.exact else "not bit-exact"
        print(f"{printable(rule.name)} ({results}{'' if rule.default else ', opt-in'})")
        print(f"    {printable(rule.summary)}")
        print(f"    Evidence: {printable(rule.evidence)}")
    if explanation:
        print(f"\n{explanation}")
    return process.DONE
