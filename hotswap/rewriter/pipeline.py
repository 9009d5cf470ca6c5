"""`scan` and `rewrite` for one code object."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hotswap import lazy
from hotswap.elf import CodeObject, Editor
from hotswap.elf.provenance import Provenance
from hotswap.errors import Refused, RefusedSite
from hotswap.options import Options
from hotswap.records import WithAttributes
from hotswap.rewriter import history, report
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.editing.edits import Edits
from hotswap.rewriter.placement.plan import Placement, place
from hotswap.rewriter.register_counts import lost_occupancy, needed_sgprs, needed_vgprs
from hotswap.rewriter.rule import Rule

FELL_BACK = "the compiler policy's edits found no place, so the slower cautious policy was used"


class ChosenRules(NamedTuple):
    active: tuple[Rule, ...]
    disabled: tuple[Rule, ...]  # the default rules that are turned off


class _Scan(NamedTuple):
    counts: dict[str, int]
    kernels: dict[str, dict[str, int]]
    instructions: int
    refused: tuple[RefusedSite, ...] = ()
    warnings: tuple[str, ...] = ()
    exempt: bool = False  # built for gfx1250-strict, so its compiler vouches for it


class Scan(WithAttributes, _Scan):
    """What an object needs. Counts are of reachable instructions, by the name of the rule that matches."""

    unsupported: tuple[str, ...] = ()  # B0 code that no rewrite reaches
    notes: tuple[str, ...] = ()  # on GPU code of other kinds
    rewritten_by: tuple[Provenance, ...] = ()  # what the object says of itself

    @property
    def needs_rewrite(self) -> bool:
        return bool(self.counts or self.refused or self.unsupported)


class Result:
    """A finished rewrite of an object or a container.

    `changed` says whether `data` differs from the input, if only in its mark. `parts` is `data` in pieces,
    from which a large container can be written without being joined.
    """

    def __init__(
        self,
        parts: Sequence[bytes | bytearray | memoryview],
        changed: bool,
        counts: dict[str, int],
        warnings: tuple[str, ...],
        build_report: Callable[[], dict[str, Any]],
        edits: Edits | None = None,
    ) -> None:
        self.parts, self.changed, self.counts, self.warnings = parts, changed, counts, warnings
        self._build_report = build_report
        self.edits = edits  # of a lone object that has code; no part of the public interface

    @cached_property
    def data(self) -> bytes:
        joined = b"".join(self.parts)
        self.parts = [joined]  # frees the pieces
        return joined

    @cached_property
    def report(self) -> dict[str, Any]:
        return self._build_report()


def scan(data: bytes, rules: ChosenRules, options: Options) -> Scan:
    code_object = CodeObject(data)
    found = _scan(code_object, rules.active, options)
    return found._replace(
        refused=_with_sources(code_object, found.refused), rewritten_by=code_object.rewrites
    )


def rewrite(data: bytes, rules: ChosenRules, options: Options) -> Result:
    code_object = CodeObject(data)
    editor = Editor(code_object)
    if code_object.strict or not code_object.code_sections:
        if not (code_object.strict or code_object.debug_only):
            _mark(editor, options)
        output = editor.finish()
        changed = output != code_object.data
        warnings = tuple(history.other_options(code_object.rewrites, options, adds=False))
        empty = report.empty_report(changed, code_object.strict, warnings, options.policy)
        return Result([output], changed, {}, warnings, lambda: empty)

    try:
        program = Program(code_object)
        edits, placed, policy = _edit_and_place(program, editor, rules.active, options)
    except Refused as refusal:
        raise Refused(_with_sources(code_object, refusal.sites)) from None
    vgprs = needed_vgprs(program, edits.patched)
    editor.raise_registers(needed_sgprs(program, edits.patched, placed.borrowed_sgprs()), vgprs)

    left = _still_matching(editor, rules.disabled, options)
    if not left:
        _mark(editor, options)
    earlier = code_object.rewrites
    adds = bool(edits.sites or (earlier and not left and options.target == "gfx1250-strict"))
    if adds:
        editor.record(history.record(options))
    output = editor.finish()
    changed = bool(edits.sites) or output != code_object.data
    warnings = (*edits.warnings(), *editor.warnings, *lost_occupancy(program, vgprs), *left)
    warnings += tuple(history.other_options(earlier, options, adds=adds))
    if policy != options.policy:
        warnings += (FELL_BACK,)

    def build_report() -> dict[str, Any]:
        summary = report.empty_report(changed, False, warnings, policy)
        return summary | report.details(program, edits, placed, output)

    return Result([output], changed, edits.counts, warnings, build_report, edits)


def _edit_and_place(
    program: Program, editor: Editor, rules: tuple[Rule, ...], options: Options
) -> tuple[Edits, Placement, str]:
    """The fastest edits that can be placed, and their policy."""
    edits = Edits(program, rules, options)
    if refused := edits.refused():
        raise Refused(refused)
    try:
        return edits, place(program, edits, editor, options.placement), options.policy
    except Refused:
        if options.policy != "compiler" or options.placement == "inline":
            raise
        # What was spared cannot move, and a trampoline may need its words. Nor can a call move to make room
        # for a wait, and the cautious policy has none there.
        unspared = tuple(rule._replace(spares=None) for rule in rules)
        for policy in ("compiler", "cautious"):
            edits = Edits(program, unspared, options._replace(policy=policy))
            if not edits.refused():
                with suppress(Refused):
                    return edits, place(program, edits, editor, options.placement), policy
        raise


def _with_sources(code_object: CodeObject, sites: tuple[RefusedSite, ...]) -> tuple[RefusedSite, ...]:
    if not sites:
        return ()
    lines = lazy.debug_sources.source_lines(code_object, (site.address for site in sites))
    return tuple(site._replace(source=lines.get(site.address, "")) for site in sites)


def _mark(editor: Editor, options: Options) -> None:
    editor.mark_a0()
    if options.target == "gfx1250-strict":
        editor.mark_strict()


def _scan(code_object: CodeObject, rules: tuple[Rule, ...], options: Options) -> Scan:
    if code_object.strict or not code_object.code_sections:
        return Scan({}, {}, 0, exempt=code_object.strict)
    try:
        program = Program(code_object)
    except Refused as refused:
        return Scan({}, {}, 0, refused.sites)
    edits = Edits(program, rules, options)
    by_function: dict[int, dict[str, int]] = {}
    for rule, sites in edits.sites.items():
        for function, count in np.stack(
            np.unique(program.functions.of(sites), return_counts=True), 1
        ).tolist():
            by_function.setdefault(function, {})[rule] = count
    kernels: dict[str, dict[str, int]] = {}
    for function, counts in sorted(by_function.items()):
        # Local functions from different sources may have the same name.
        total = kernels.setdefault(program.functions.name(function), {})
        total.update({rule: total.get(rule, 0) + count for rule, count in counts.items()})
    reachable = int(np.count_nonzero(program.flow.reachable))
    return Scan(edits.counts, kernels, reachable, tuple(edits.refused()), tuple(edits.warnings()))


def _still_matching(editor: Editor, disabled: tuple[Rule, ...], options: Options) -> list[str]:
    """A warning for each rule that was turned off and matches the output."""
    if not disabled:
        return []
    warnings = []
    for rule, count in _scan(CodeObject(editor.finish()), disabled, options).counts.items():
        sites = "1 site" if count == 1 else f"{count} sites"
        warnings.append(f"{rule} is disabled and still matches {sites}: the object is not marked A0")
    return warnings
