"""Modules that are imported on first use: `lazy.batch.Batch` imports `hotswap.api.batch`.

Start-up time is load time for a program that waits on a rewrite. A module is listed here if it takes over
1 ms to import and some user of its importer never needs it. `python -X importtime` gives the figures.
Any layer may use this, and `lazy.name` counts as an import of that module in the order of the layers.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import difflib as difflib
    import json as json
    import multiprocessing as multiprocessing
    import textwrap as textwrap
    from importlib import metadata as metadata

    import ml_dtypes as ml_dtypes
    import numpy as numpy
    import rich.box
    import rich.console
    import rich.progress
    import rich.table

    from hotswap import compiler as compiler
    from hotswap import elf as elf
    from hotswap.api import audit as audit
    from hotswap.api import batch as batch
    from hotswap.api import extraction as extraction
    from hotswap.api import objects as objects
    from hotswap.api import registry as registry
    from hotswap.api import verification as verification
    from hotswap.api import workers as workers
    from hotswap.api.cost import document, survey
    from hotswap.api.trees import auditing as auditing
    from hotswap.api.trees import backup as backup
    from hotswap.api.trees import comparison as comparison
    from hotswap.api.trees import descriptions as descriptions
    from hotswap.api.trees import left_behind as left_behind
    from hotswap.api.trees import undoing as undoing
    from hotswap.api.trees import walk as walk
    from hotswap.cli import advice as advice
    from hotswap.cli import cost_text as cost_text
    from hotswap.cli import demangler as demangler
    from hotswap.cli import kernel_names as kernel_names
    from hotswap.cli import listing as listing
    from hotswap.cli import rules_page as rules_page
    from hotswap.cli import sweeping as sweeping
    from hotswap.cli import terminal as terminal
    from hotswap.cli.commands.checking import verify as verify
    from hotswap.cli.commands.rewriting import rewrite_tree as rewrite_tree
    from hotswap.cli.emulation import arguments as arguments
    from hotswap.cli.emulation import coverage as coverage
    from hotswap.cli.emulation import differences as differences
    from hotswap.cli.emulation import finding as finding
    from hotswap.cli.page import rendering
    from hotswap.containers.archives import probe
    from hotswap.containers.search import appended as appended
    from hotswap.containers.stores import database as database
    from hotswap.containers.stores import journals as journals
    from hotswap.elf import headers as headers
    from hotswap.elf.debug import dwarf as dwarf
    from hotswap.elf.debug import frames, sources, units
    from hotswap.emulator import wave as wave
    from hotswap.emulator.execution import launcher as launcher
    from hotswap.isa import syntax as syntax
    from hotswap.rewriter import pipeline as pipeline
    from hotswap.rewriter.analysis import vgpr_liveness as vgpr_liveness
    from hotswap.rewriter.analysis.control.dry_run import code_loads as code_loads
    from hotswap.rewriter.analysis.control.dry_run import walk as dry_run_walk
    from hotswap.rewriter.editing import stream as stream
    from hotswap.rewriter.editing import wmma_padding as wmma_padding
    from hotswap.rewriter.editing.pending import waiting as waiting
    from hotswap.rewriter.placement.trampolines import pool
    from hotswap.runtime import answers as answers
    from hotswap.runtime import cache as cache

    archive_probe = probe
    debug_frames = frames
    debug_sources = sources
    debug_units = units
    dry_run = dry_run_walk
    trampoline_pool = pool
    cost_page = rendering
    cost_document, cost_survey = document, survey
    rich_box, rich_console, rich_progress, rich_table = rich.box, rich.console, rich.progress, rich.table

MODULES = {
    # 1 to 20 ms each, which the rewrite of a bare object is spared.
    "advice": "hotswap.cli.advice",
    "audit": "hotswap.api.audit",
    "auditing": "hotswap.api.trees.auditing",
    "backup": "hotswap.api.trees.backup",
    "batch": "hotswap.api.batch",
    "descriptions": "hotswap.api.trees.descriptions",
    "difflib": "difflib",
    "json": "json",
    "left_behind": "hotswap.api.trees.left_behind",
    "metadata": "importlib.metadata",
    "rules_page": "hotswap.cli.rules_page",
    "rewrite_tree": "hotswap.cli.commands.rewriting.rewrite_tree",
    "undoing": "hotswap.api.trees.undoing",
    "verify": "hotswap.cli.commands.checking.verify",
    "walk": "hotswap.api.trees.walk",
    # Only some inputs need these.
    "appended": "hotswap.containers.search.appended",
    "archive_probe": "hotswap.containers.archives.probe",
    "code_loads": "hotswap.rewriter.analysis.control.dry_run.code_loads",
    "database": "hotswap.containers.stores.database",
    "debug_frames": "hotswap.elf.debug.frames",
    "debug_sources": "hotswap.elf.debug.sources",
    "debug_units": "hotswap.elf.debug.units",
    "dry_run": "hotswap.rewriter.analysis.control.dry_run.walk",
    "dwarf": "hotswap.elf.debug.dwarf",
    "journals": "hotswap.containers.stores.journals",
    "ml_dtypes": "ml_dtypes",
    "multiprocessing": "multiprocessing",
    "stream": "hotswap.rewriter.editing.stream",
    "syntax": "hotswap.isa.syntax",
    "trampoline_pool": "hotswap.rewriter.placement.trampolines.pool",
    "vgpr_liveness": "hotswap.rewriter.analysis.vgpr_liveness",
    "waiting": "hotswap.rewriter.editing.pending.waiting",
    "wmma_padding": "hotswap.rewriter.editing.wmma_padding",
    "workers": "hotswap.api.workers",
    # Only output for people needs these.
    "demangler": "hotswap.cli.demangler",
    "kernel_names": "hotswap.cli.kernel_names",
    "rich_box": "rich.box",
    "rich_console": "rich.console",
    "rich_progress": "rich.progress",
    "rich_table": "rich.table",
    "terminal": "hotswap.cli.terminal",
    "textwrap": "textwrap",
    # These bring NumPy, 60 ms or more, which `--help`, `exec` and `config` are spared.
    "answers": "hotswap.runtime.answers",
    "arguments": "hotswap.cli.emulation.arguments",
    "cache": "hotswap.runtime.cache",
    "comparison": "hotswap.api.trees.comparison",
    "compiler": "hotswap.compiler",
    "cost_document": "hotswap.api.cost.document",
    "cost_page": "hotswap.cli.page.rendering",
    "cost_survey": "hotswap.api.cost.survey",
    "cost_text": "hotswap.cli.cost_text",
    "coverage": "hotswap.cli.emulation.coverage",
    "differences": "hotswap.cli.emulation.differences",
    "elf": "hotswap.elf",
    "extraction": "hotswap.api.extraction",
    "finding": "hotswap.cli.emulation.finding",
    "headers": "hotswap.elf.headers",
    "launcher": "hotswap.emulator.execution.launcher",
    "listing": "hotswap.cli.listing",
    "numpy": "numpy",
    "objects": "hotswap.api.objects",
    "pipeline": "hotswap.rewriter.pipeline",
    "registry": "hotswap.api.registry",
    "sweeping": "hotswap.cli.sweeping",
    "verification": "hotswap.api.verification",
    "wave": "hotswap.emulator.wave",
}

if not TYPE_CHECKING:  # A type checker would take any name for valid.

    def __getattr__(name: str) -> object:
        if name not in MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(MODULES[name])
