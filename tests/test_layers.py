"""Dependencies run one way. Imports inside functions, and through `lazy`, count too."""

import ast
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from itertools import pairwise

import pytest

from hotswap import lazy
from support import ROOT

FLOOR = {"records", "errors", "options", "version", "isa", "elf"}

# What each part may import besides itself. A part is a module or package directly inside `hotswap`.
ALLOWED = {
    "records": set(),
    "errors": {"records"},
    "atomic_file": set(),
    "tuning": set(),
    "version": set(),
    "options": {"errors"},
    "isa": {"errors"},
    "elf": {"errors"},
    "containers": {"errors", "elf"},
    "rewriter": FLOOR,
    # `plugin` is the rewriter's face towards rules.
    "plugin": FLOOR | {"rewriter"},
    "patches": {"errors", "options", "isa", "rewriter", "plugin"},
    "emulator": FLOOR,
    "compiler": FLOOR,
    "verifier": FLOOR | {"emulator"},
    # The cycle model reads control flow as the rewriter does. It judges speed, never correctness.
    "cycles": FLOOR | {"rewriter"},
}
# These join the others together, and so may import any of them.
TOP = {"__init__", "__main__", "lazy", "cli", "runtime", "api"}

# The folders of each package, from the bottom up. A module beside them may sit wherever it makes no cycle.
FOLDERS = {
    "hotswap.rewriter": ["analysis", "patching", "editing", "placement"],
    "hotswap.compiler": ["ir", "frontend", "transforms", "machine", "isel", "regalloc", "emit"],
    "hotswap.emulator": ["semantics", "checks", "execution"],
    "hotswap.verifier": ["reading", "fitness", "replacements"],
}
MOST_MODULES = 15


def modules():
    """Each source file, with its dotted name as installed."""
    for directory, package in ((ROOT / "hotswap", "hotswap"), (ROOT / "patches", "hotswap.patches")):
        for path in directory.rglob("*.py"):
            yield path, ".".join((package, *path.relative_to(directory).with_suffix("").parts))


def imported_names(source, module):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names += [f"{base}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            names += [argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant)]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "lazy":
            names.append(lazy.MODULES[node.attr])
    return [name for name in names if name != "hotswap.lazy"]


def imported_parts(source, module):
    names = imported_names(source, module)
    return {f"{name}.__init__".split(".")[1] for name in names if name.split(".")[0] == "hotswap"}


def cycle(package, folders, sources):
    """A chain of imports within `package` that returns to its start or climbs `folders`, or else None."""

    def child(name):
        return name.removeprefix(f"{package}.").split(".")[0] if name.startswith(f"{package}.") else None

    order = TopologicalSorter({upper: [lower] for lower, upper in pairwise(folders)})
    for module, source in sources.items():
        if importer := child(module):
            order.add(importer, *set(map(child, imported_names(source, module))) - {importer, None})
    try:
        order.prepare()
    except CycleError as error:
        return " is above ".join(reversed(error.args[1]))
    return None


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


@pytest.mark.parametrize("package", FOLDERS)
def test_each_folder_imports_only_what_lies_below_it(package):
    sources = {module: path.read_text() for path, module in modules()}
    assert cycle(package, FOLDERS[package], sources) is None


@pytest.mark.parametrize("package", FOLDERS)
def test_every_folder_has_a_place_in_the_order(package):
    found = {path.parent.name for path in ROOT.joinpath(*package.split(".")).glob("*/*.py")}
    assert found == set(FOLDERS[package])


@pytest.mark.parametrize(
    ("sources", "is_breach"),
    [
        ({"p.high.a": "from p.low import b"}, False),
        ({"p.low.b": "from p.high import a"}, True),
        ({"p.low.b": "from p import loose", "p.loose": "from .high import a"}, True),
    ],
)
def test_import_of_a_higher_folder_is_seen_even_through_another_module(sources, is_breach):
    assert (cycle("p", ["low", "high"], sources) is not None) == is_breach


def test_no_folder_is_crowded():
    """`patches` is left out: it is a list, with a file for each rule."""
    paths = (path.relative_to(ROOT) for path in (ROOT / "hotswap").rglob("*.py"))
    counts = Counter(str(path.parent) for path in paths if not path.name.startswith("__"))
    assert [folder for folder, count in counts.items() if count > MOST_MODULES] == []


@pytest.mark.parametrize(
    ("statement", "part"),
    [
        ("import hotswap.rewriter.registry", "rewriter"),
        ("from hotswap import rewriter", "rewriter"),
        ("from ..rewriter.registry import all_rules", "rewriter"),
        ("def late():\n    from hotswap.patches import clause", "patches"),
        ("import_module('hotswap.patches')", "patches"),
        ("import hotswap", "__init__"),
        ("from hotswap import lazy\nlazy.pipeline.scan", "rewriter"),
    ],
)
def test_every_spelling_of_an_import_is_seen(statement, part):
    assert imported_parts(statement, "hotswap.verifier.check") == {part}
