"""Explains a rule in the words of the rules page, which is installed with the rules as `rules.md`."""

import re
from importlib.resources import files
from textwrap import indent

POLICIES = ("compiler", "cautious")


def explanation(name: str) -> str:
    """Plain text. It is empty for a rule from another package."""
    page = files("hotswap.patches").joinpath("rules.md").read_text(encoding="utf-8")
    summary, *parts = re.split(r"^## (.*)\n", page, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    quoted = f"`{name}`"
    own = [text for title, text in sections.items() if quoted in title or f"\n| {quoted} |" in text]
    if not own:
        return ""
    lines = [
        f"Trigger: {trigger}\nBit-exact: {exact}"
        for rule, trigger, exact in _rows(summary)
        if rule.startswith(quoted)
    ]
    differences = [
        f"{subject}:"
        + "".join(f"\n  --policy {policy}: {does}" for policy, does in zip(POLICIES, cells, strict=True))
        for subject, *cells in _rows(sections["Policies"])
        if f"(#{name})" in subject and cells[0] != cells[1]
    ]
    policies = "\n".join(differences) or "The rule is the same under both policies."
    return _plain("\n\n".join([*lines, own[0].strip(), policies]))


def _rows(text: str) -> list[list[str]]:
    rows = (line.strip("|").split("|") for line in text.splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in row] for row in rows]


def _plain(markdown: str) -> str:
    text = re.sub(r"```\w*\n(.*?)\n```", lambda code: indent(code[1], "    "), markdown, flags=re.DOTALL)
    text = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", text)
    text = re.sub(
        r"(?:^\|.*\|\n)+", lambda table: _aligned(_rows(table[0].replace("`", ""))), text, flags=re.MULTILINE
    )
    return text.replace("**", "").replace("`", "")


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join(f"    {'  '.join(map(str.ljust, row, widths)).rstrip()}\n" for row in rows)
