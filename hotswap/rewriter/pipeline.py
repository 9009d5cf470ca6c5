"""`scan` and `rewrite` for one code object."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hotswap.elf import CodeObject, Editor
from hotswap.errors import BadInput, Refused, RefusedSite, printable
from hotswap.rewriter import report
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.editing.edits import Edits
from hotswap.rewriter.placement.plan import place
from hotswap.rewriter.register_counts import lost_occupancy, needed_sgprs, needed_vgprs
from hotswap.rewriter.registry import choose
from hotswap.rewriter.rule import Rule

PLACEMENTS = ("auto", "trampoline", "inline")
K128_FORMS = ("split", "fused")
TARGETS = ("gfx1250", "gfx1250-strict")


class Options(NamedTuple):
    placement: str
    k128: str
    enable: tuple[str, ...]
    disable: tuple[str, ...]
    target: str

    @classmethod
    def checked(
        cls,
        placement: str = "auto",
        k128: str = "split",
        enable: Iterable[str] = (),
        disable: Iterable[str] = (),
        target: str = "gfx1250",
    ) -> "Options":
        settings = (
            ("placement", placement, PLACEMENTS),
            ("k128", k128, K128_FORMS),
            ("target", target, TARGETS),
        )
        for option, value, choices in settings:
            if value not in choices:
                raise BadInput(f"{option} must be one of {', '.join(choices)}, not {printable(str(value))}")
        on, off = ((names,) if isinstance(names, str) else tuple(names) for names in (enable, disable))
        choose(on, off)
        return cls(placement, k128, on, off, target)


class Scan(NamedTuple):
    """What an object needs. Counts are of reachable instructions, by the name of the rule that matches."""

    counts: dict[str, int]
    kernels: dict[str, dict[str, int]]
    instructions: int
    refused: tuple[RefusedSite, ...] = ()
    warnings: tuple[str, ...] = ()
    exempt: bool = False  # built for gfx1250-strict, so its compiler vouches for it

    @property
    def needs_rewrite(self) -> bool:
        return bool(self.counts or self.refused)


class Result:
    """A finished rewrite. `changed` says whether `data` differs from the input, if only in its mark."""

    def __init__(
        self,
        data: bytes,
        changed: bool,
        counts: dict[str, int],
        warnings: tuple[str, ...],
        build_report: Callable[[], dict[str, Any]],
    ) -> None:
        self.data, self.changed, self.counts, self.warnings = data, changed, counts, warnings
        self._build_report = build_report

    @cached_property
    def report(self) -> dict[str, Any]:
        return self._build_report()


def scan(data: bytes, options: Options) -> Scan:
    return _scan(CodeObject(data), choose(options.enable, options.disable)[0], options.k128)


def rewrite(data: bytes, options: Options) -> Result:
    placement, k128 = options.placement, options.k128
    rules, disabled = choose(options.enable, options.disable)
    code_object = CodeObject(data)
    editor = Editor(code_object)
    if code_object.strict or not code_object.code_sections:
        if not code_object.strict:
            _mark(editor, options)
        output = editor.finish()
        changed = output != code_object.data
        return Result(output, changed, {}, (), lambda: report.empty_report(changed, code_object.strict, ()))

    program = Program(code_object)
    edits = Edits(program, rules, k128)
    if refused := edits.refused():
        raise Refused(refused)
    placed = place(program, edits, editor, placement)
    vgprs = needed_vgprs(program, edits.patched)
    editor.raise_registers(needed_sgprs(program, edits.patched, placed.borrowed_sgprs()), vgprs)

    left = _still_matching(editor, disabled, k128)
    if not left:
        _mark(editor, options)
    output = editor.finish()
    changed = bool(edits.sites) or output != code_object.data
    warnings = (*edits.warnings(), *editor.warnings, *lost_occupancy(program, vgprs), *left)

    def build_report() -> dict[str, Any]:
        return report.empty_report(changed, False, warnings) | report.details(program, edits, placed, output)

    return Result(output, changed, edits.counts, warnings, build_report)


def _mark(editor: Editor, options: Options) -> None:
    editor.mark_a0()
    if options.target == "gfx1250-strict":
        editor.mark_strict()


def _scan(code_object: CodeObject, rules: tuple[Rule, ...], k128: str) -> Scan:
    if code_object.strict or not code_object.code_sections:
        return Scan({}, {}, 0, exempt=code_object.strict)
    try:
        program = Program(code_object)
    except Refused as refused:
        return Scan({}, {}, 0, refused.sites)
    edits = Edits(program, rules, k128)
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


def _still_matching(editor: Editor, disabled: tuple[Rule, ...], k128: str) -> list[str]:
    """A warning for each rule that was turned off and matches the output."""
    if not disabled:
        return []
    return [
        f"{rule} is disabled and still matches {count} site{'s' * (count != 1)}: the object is not marked A0"
        for rule, count in _scan(CodeObject(editor.finish()), disabled, k128).counts.items()
    ]
