"""A plain rewrite imports nothing that only other inputs, commands or failures need."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from support import ROOT

OBJECT = ROOT / "fixtures/objects/reverse.co"
COMMAND = "import hotswap.cli; assert hotswap.cli.main() == 0"
SCRIPT = "import hotswap; assert hotswap.rewrite(open(sys.argv[2], 'rb').read()).changed"

NOT_NEEDED = {
    "hotswap.api.audit",
    "hotswap.api.batch",
    "hotswap.api.cost",
    "hotswap.api.trees",
    "hotswap.cli.advice",
    "hotswap.cli.commands.checking",
    "hotswap.cli.demangler",
    "hotswap.compiler",
    "hotswap.containers.archives",
    "hotswap.containers.search",
    "hotswap.containers.stores",
    "hotswap.cycles",
    "hotswap.elf.debug.dwarf",
    "hotswap.elf.debug.sources",
    "hotswap.emulator",
    "hotswap.isa.syntax",
    "hotswap.isa.timing",
    "hotswap.rewriter.analysis.control.dry_run",
    "hotswap.rewriter.analysis.vgpr_liveness",
    "hotswap.rewriter.editing.pending",
    "hotswap.rewriter.editing.stream",
    "hotswap.rewriter.editing.wmma_paths",
    "hotswap.rewriter.placement.trampolines",
    "hotswap.runtime",
    "hotswap.verifier",
    "importlib.metadata",
    "jinja2",
    "json",
    "ml_dtypes",
    "multiprocessing",
    "numpy.ma",
    "numpy.random",
    "pycxxfilt",
    "rich",
    "shutil",
    "sqlite3",
    "subprocess",
    "tempfile",
    "zipfile",
}


def imported_by(source, *arguments):
    probe = f"import sys; {source}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", probe, *arguments], text=True).split())


@pytest.mark.parametrize("source", [COMMAND, SCRIPT], ids=["command", "script"])
def test_plain_rewrite_imports_only_what_it_needs(source, tmp_path):
    # What NumPy and the interpreter import differs between installations, and is not ours to choose.
    modules = imported_by(source, "rewrite", OBJECT, "-o", tmp_path / "out.co") - imported_by("import numpy")
    assert "hotswap.rewriter.pipeline" in modules
    assert modules & NOT_NEEDED == set()


def test_the_list_names_modules_that_exist():
    assert [name for name in NOT_NEEDED if not find_spec(name)] == []
