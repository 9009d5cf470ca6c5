"""`verify` for one pair of code objects."""

from collections.abc import Iterator

import numpy as np

from hotswap.elf import CodeObject
from hotswap.errors import BadInput
from hotswap.verifier.account import other_sites
from hotswap.verifier.alignment import Alignment, Progress
from hotswap.verifier.fitness.clauses import changed_clauses
from hotswap.verifier.fitness.completion import unfinished_wmmas
from hotswap.verifier.fitness.fences import weak_fences
from hotswap.verifier.fitness.hazards import matrix_instructions, missed_hazards
from hotswap.verifier.fitness.legality import illegal_instructions
from hotswap.verifier.fitness.neighbours import Origins, new_hazards
from hotswap.verifier.fitness.replay import masks_changed_early
from hotswap.verifier.prefetches import misdirected_prefetches
from hotswap.verifier.reading.control import Control
from hotswap.verifier.reading.modes import Settings
from hotswap.verifier.reading.tables import Table
from hotswap.verifier.replacements.declarations import undeclared_registers
from hotswap.verifier.structure import first_difference, structural_faults
from hotswap.verifier.verdict import Failure, Verification, failure_at


def verify(original: bytes, rewritten: bytes, *, progress: Progress | None = None) -> Verification:
    """Check, without a GPU, that `rewritten` does on A0 what `original` does on B0.

    `progress` is called now and then with the number of instructions compared, and the total.
    """
    before = CodeObject(original)
    try:
        after = CodeObject(rewritten)
    except BadInput as error:
        if not isinstance(rewritten, bytes) or rewritten[:4] != before.data[:4]:
            raise
        return Verification((Failure("", 0, "", f"the rewritten object is malformed: {error}"),))
    if before.strict:
        changed = Failure("", 0, "", "an object built for gfx1250-strict needs no change, but has one")
        return Verification(() if before.data == after.data else (changed,), exempt=True)
    failures = [Failure("", 0, "", reason) for reason in structural_faults(before, after)]
    if before.kernels.descriptors.tolist() != after.kernels.descriptors.tolist() or not before.code_sections:
        return Verification(tuple(failures))

    alignment = Alignment.of(before, after, progress)
    old, new = alignment.old, alignment.new
    failures += alignment.failures
    failures += misdirected_prefetches(alignment)
    failures += _overlaps(new)
    failures += _changed_tables(old, after)
    failures += undeclared_registers(old, after, alignment.sites)
    failures += illegal_instructions(new)
    failures += weak_fences(old, new, alignment.runs)
    failures += _matrix_hazards(new)
    failures += masks_changed_early(new)
    origins = Origins(len(new.image), alignment.runs, [*alignment.changes.items()])
    failures += new_hazards(old, new, origins)
    failures += changed_clauses(old, new, origins)
    sites = sum(not change.is_kept for change in alignment.changes.values())
    unchecked = [*alignment.unchecked, *_changed_in_doubt(old, after)]
    others = other_sites(alignment, origins)
    return Verification(
        tuple(dict.fromkeys(failures)), tuple(dict.fromkeys(unchecked)), sites, other_sites=others
    )


def _matrix_hazards(control: Control) -> Iterator[Failure]:
    if producers := matrix_instructions(control):
        settings = Settings(control)
        yield from missed_hazards(control, settings, producers)
        yield from unfinished_wmmas(control, settings)


def _overlaps(control: Control) -> Iterator[Failure]:
    image = control.image
    for index in np.flatnonzero(image.is_cut_short).tolist():
        if control.visited[index] and index + 1 in control.labels:
            yield failure_at(image, index, "control can enter the middle of this instruction")
    for address in control.misaligned:
        yield failure_at(image, image.containing(address), "control can enter the middle of this instruction")


def _changed_tables(old: Control, new: CodeObject) -> Iterator[Failure]:
    """Words among the code that may be loaded, though no symbol says that they are data."""
    for table in old.pointers.tables:
        if _has_changed(table, old, new):
            reason = f"the words that it may read at {table.start:#x} have changed"
            yield failure_at(old.image, table.reader, reason)


def _changed_in_doubt(old: Control, new: CodeObject) -> Iterator[Failure]:
    for words, why in old.pointers.doubts:
        if _has_changed(words, old, new):
            reason = f"the code at {words.start:#x} has changed, and may be read as data: {why}"
            yield failure_at(old.image, words.reader, reason)


def _has_changed(table: Table, old: Control, new: CodeObject) -> bool:
    before = old.image.object
    section = next(each for each in before.code_sections if each.address <= table.start < each.end)
    return first_difference(before, new, table.start, min(table.end, section.end) - table.start) is not None
