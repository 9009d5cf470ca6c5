"""Dependencies run one way. Imports inside functions count too."""

import ast
from importlib.util import resolve_name

import pytest

from support import ROOT

FLOOR = {"errors", "options", "isa", "elf"}
# `plugin` is the rewriter's face towards rules.
REWRITER = {"rewriter", "plugin", "patches"}

# What each part may import besides itself. A part is a module or package directly inside `hotswap`.
ALLOWED = {
    "errors": set(),
    "atomic_file": set(),
    "options": {"errors"},
    "isa": {"errors"},
    "elf": {"errors"},
    "containers": {"errors", "elf"},
    "rewriter": FLOOR | REWRITER,
    "plugin": FLOOR | {"rewriter"},
    "patches": {"errors", "isa"} | REWRITER,
    "emulator": FLOOR,
    "compiler": FLOOR,
    "verifier": FLOOR | {"emulator"},
}
# These join the others together, and so may import any of them.
TOP = {"__init__", "__main__", "lazy", "cli", "runtime", "api"}


def modules():
    """Each source file, with its dotted name as installed."""
    for directory, package in ((ROOT / "hotswap", "hotswap"), (ROOT / "patches", "hotswap.patches")):
        for path in directory.rglob("*.py"):
            yield path, ".".join((package, *path.relative_to(directory).with_suffix("").parts))


def imported_parts(source, module):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names += [f"{base}.{alias.name}" for alias in node.names]
    return {f"{name}.__init__".split(".")[1] for name in names if name.split(".")[0] == "hotswap"}


def test_each_part_imports_only_what_lies_below_it():
    breaches = []
    for path, module in modules():
        part = module.split(".")[1]
        if part in ALLOWED:
            extra = imported_parts(path.read_text(), module) - ALLOWED[part] - {part}
            breaches += [f"{module} imports {other}" for other in sorted(extra)]
    assert breaches == []


def test_every_part_has_a_place_in_the_order():
    assert {module.split(".")[1] for _, module in modules()} - TOP - ALLOWED.keys() == set()


@pytest.mark.parametrize(
    ("statement", "part"),
    [
        ("import hotswap.rewriter.registry", "rewriter"),
        ("from hotswap import rewriter", "rewriter"),
        ("from ..rewriter.registry import all_rules", "rewriter"),
        ("def late():\n    from hotswap.patches import clause", "patches"),
        ("import hotswap", "__init__"),
    ],
)
def test_every_spelling_of_an_import_is_seen(statement, part):
    assert imported_parts(statement, "hotswap.verifier.check") == {part}
