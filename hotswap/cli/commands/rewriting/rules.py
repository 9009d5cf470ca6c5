"""List the rules: what each fixes, whether results stay bit-exact, and the evidence for it."""

import json
from argparse import ArgumentParser, Namespace

from hotswap import lazy
from hotswap.cli import process
from hotswap.errors import printable

FORMAT = 1
FIELDS = ("name", "summary", "exact", "evidence", "default")

EXAMPLES = ["hotswap rules"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def run(options: Namespace) -> int:
    rules = lazy.registry.all_rules()
    if options.json:
        entries = [{field: getattr(rule, field) for field in FIELDS} for rule in rules]
        print(json.dumps({"format": FORMAT, "rules": entries}))
        return process.DONE
    for rule in rules:
        results = "bit-exact" if rule.exact else "not bit-exact"
        print(f"{printable(rule.name)} ({results}{'' if rule.default else ', opt-in'})")
        print(f"    {printable(rule.summary)}")
        print(f"    Evidence: {printable(rule.evidence)}")
    return process.DONE
