"""The public interface of the installed hotswap, as a set of one-line facts.

Run by a release's Python, with that release's `docs` directory as its argument, this prints
`fixtures/released/interface.txt`. It therefore uses nothing that a release lacks, test support included.
"""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
MODULES = ["hotswap", "hotswap.plugin", "hotswap.emulator", "hotswap.compiler", "hotswap.compiler.tile"]
COMMANDS = [
    *("scan", "rewrite", "verify", "rules", "disasm", "diff", "run", "compile", "sweep", "exec", "config"),
    *("cache", "cache show", "cache prune", "cache fill"),
]
# In these dictionaries the keys are data: the names of rules or kernels.
KEYED_BY_NAME = ("counts", "kernels")


def python_facts():
    for module in map(import_module, MODULES):
        for name in getattr(module, "__all__", None) or _defined_in(module):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield f"name {path}"
            if inspect.isfunction(value):
                yield from _parameters(path, value)
            elif inspect.isclass(value):
                yield from _members(path, value)


def _defined_in(module):
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    return [name for name, value in public.items() if getattr(value, "__module__", "") == module.__name__]


def _members(path, kind):
    names = {*dir(kind), *(name for base in kind.__mro__ for name in inspect.get_annotations(base))}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    for name in names - {*dir(tuple), *dir(Exception)}:
        if not name.startswith("_"):
            yield f"member {path}.{name}"
            if inspect.isfunction(method := getattr(kind, name, None)):
                yield from _parameters(f"{path}.{name}", method)
    if issubclass(kind, Exception):
        yield from (f"base {path} {base.__name__}" for base in kind.__mro__[1:])


def _parameters(path, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"position {path} {position} {each.name}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"keyword {path} {each.name}"
        if each.default is each.empty:
            yield f"required {path} {each.name}"
        elif isinstance(each.default, str | int | float | tuple | None):
            yield f"default {path} {each.name} {each.default!r}"


def _output(*command, directory=None):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HOTSWAP_")}
    environment |= {"HOTSWAP_CACHE_DIR": "cache", "COLUMNS": "200"}
    program = Path(sys.executable).with_name(command[0])
    done = subprocess.run([program, *command[1:]], cwd=directory, env=environment, capture_output=True)
    assert done.stdout, done.stderr
    return done.stdout.decode()


def command_facts():
    yield from (f"script {entry.name}" for entry in distribution("hotswap").entry_points)
    for command in ("hotswap", "hotswap-rewrite", *(f"hotswap {name}" for name in COMMANDS)):
        for line in _output(*command.split(), "--help").splitlines():
            if line.startswith("  -"):
                spelling = line.strip().split("  ")[0]
                flags = re.findall(r"(?:^|, )(--?[\w-]+)", spelling)
                yield from (f"flag {command} {flag}" for flag in flags)
                if choices := re.search(r"\{(.*?)\}", spelling):
                    yield from (f"choice {command} {flags[-1]} {each}" for each in choices[1].split(","))


def json_facts():
    objects, released = FIXTURES / "objects", FIXTURES / "released"
    kernel, refused = FIXTURES / "kernels/gemm_fp8.py", released / "refused.co"
    documents = {
        "scan": ["scan", "--json", objects / "reverse.co", refused, "absent"],
        "rewrite": ["rewrite", objects / "gemm_fp8_16.co", "-o", "out.co", "--report", "-"],
        "rewrite-tree": ["rewrite", "tree", "-o", "tree-a0", "--report", "-"],
        "verify": ["verify", "--json", objects / "reverse.co", objects / "reverse.co"],
        "rules": ["rules", "--json"],
        "cache": ["cache", "show", "--json"],
        "compile": ["compile", kernel, "-o", "compiled.co", "--report", "-"],
        "sweep": ["sweep", kernel, "-D", "TILES_M=1", "--json"],
    }
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "tree").mkdir()
        Path(directory, "tree/one.co").write_bytes((objects / "reverse.co").read_bytes())
        for name, arguments in documents.items():
            document = json.loads(_output("hotswap", *arguments, directory=directory))
            yield f"format {name} {document['format']}"
            yield from keys(name, document)
            if name == "rules":
                yield from (f"rule {rule['name']}" for rule in document["rules"])


def keys(path, value):
    """Each key of a JSON value, and its type unless it is null."""
    yield f"key {path}"
    if value is not None:
        yield f"type {path} {type(value).__name__}"
    if isinstance(value, list):
        for item in value:
            yield from keys(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith(KEYED_BY_NAME):
        for name, item in value.items():
            yield from keys(f"{path}.{name}", item)


def _documented(facts, manual):
    """Without the members of classes that the manual never quotes, which are free to change."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", manual))))
    members = {fact.split()[1] for fact in facts if fact.startswith("member ")}
    private = {member for member in members if member.rpartition(".")[2] not in words}
    return {fact for fact in facts if fact.split()[1] not in private}


if __name__ == "__main__":
    manual = "\n".join(page.read_text() for page in Path(sys.argv[1]).glob("*.md"))
    print(*sorted({*_documented(set(python_facts()), manual), *command_facts(), *json_facts()}), sep="\n")
