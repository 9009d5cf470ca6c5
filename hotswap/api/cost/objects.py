"""The cost of the kernels of one code object."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from hotswap import cycles
from hotswap.api import registry
from hotswap.api.cost.causes import Causes, options_of
from hotswap.api.cost.records import NOTICEABLE, Alternative, Extra, Kernel, Line, Listing, PassCost, Span
from hotswap.cycles import Blocks, Comparison, Pass, Prices, Range
from hotswap.elf import CodeObject
from hotswap.errors import BadInput, Refused
from hotswap.isa.hardware import waves_on_a_simd
from hotswap.options import Options, spelled_out
from hotswap.rewriter import pipeline
from hotswap.rewriter.analysis.program import Program
from hotswap.rewriter.editing.edits import Edits

MOST_EXTRA = 3
# Rules replace these with others of their family, whose cycles count only beyond those that they replace.
SPLIT_FAMILY = re.compile("v_wmma_|v_swmmac_|ds_load_|ds_store_|ds_storexchg_")
ALREADY_REWRITTEN = "is a rewrite already, whose cost is left out; `hotswap cost ORIGINAL REWRITTEN` shows it"


class ObjectCost(NamedTuple):
    kernels: list[Kernel]  # with no path or member yet
    warnings: tuple[str, ...]
    unsupported: tuple[str, ...] = ()


class Estimator:
    """For any number of objects, under one set of options. `wanted` chooses kernels by name."""

    def __init__(self, options: Options, wanted: Callable[[str], bool]) -> None:
        self._options, self._wanted = options, wanted
        self._prices: Prices = {}

    def cost(self, original: bytes, given: bytes | None) -> ObjectCost:
        """Of the given rewrite, or else of one made here, which may raise `Refused`."""
        if given is not None:
            return self._cost_of_given(original, given)
        result = _rewrite(original, self._options)
        before = result.edits.program.object if result.edits else CodeObject(original)
        warnings = (*result.warnings, ALREADY_REWRITTEN) if before.rewrites else result.warnings
        if result.edits is None or not result.counts:
            return ObjectCost(list(self._unchanged(before, before).values()), warnings)
        edits = result.edits
        others = dict(_variations(self._options, edits))
        kernels = self._kernels(edits.program, Program(CodeObject(result.data)), Causes(edits), others)
        return ObjectCost(kernels, warnings)

    def listings(self, original: bytes, given: bytes | None, kernels: list[Kernel]) -> Iterator[Listing]:
        rewritten = _rewrite(original, self._options).data if given is None else given
        old, new = (Blocks(Program(CodeObject(data))) for data in (original, rewritten))
        costs = cycles.compare_kernels(old, new, [kernel.row for kernel in kernels], self._prices)
        for kernel, cost in zip(kernels, costs, strict=True):
            removed, added = cost.main.changes()
            yield Listing(kernel, _lines(cost.main.original, removed), _lines(cost.main.rewritten, added))

    def _cost_of_given(self, original: bytes, given: bytes) -> ObjectCost:
        before, after = CodeObject(original), CodeObject(given)
        cycles.check_same_kernels(before, after)
        if len(before.rewrites) > len(after.rewrites):
            raise BadInput("the first object is the later rewrite; the original comes first")
        if before.strict or not before.code_sections:
            return ObjectCost(list(self._unchanged(before, after).values()), ())
        if not after.code_sections:
            raise BadInput("the second object has no code, so it is no rewrite of the first")
        old, new = Program(before), Program(after)
        used = options_of(old, new)
        edits = Edits(old, registry.choose(used).active, used)
        # A rule that matches as often afterwards was not applied, and so has caused nothing.
        again = Edits(new, registry.choose(used).active, used).counts
        unapplied = frozenset(rule for rule, count in edits.counts.items() if again.get(rule, 0) >= count)
        needed = Options()
        left = again if used == needed else Edits(new, registry.choose(needed).active, needed).counts

        afresh = self._options._replace(enable=self._options.enable or used.enable)
        choices = [afresh, *(options for _, options in _variations(afresh, edits))]
        others = {_flags(options, used) or f"--policy {options.policy}": options for options in choices}
        warnings = tuple(
            f"the second file still needs {rule}, whose cost is left out (sites: {count:,})"
            for rule, count in left.items()
            if after.rewrites or not after.strict  # A compiler vouches for its own gfx1250-strict build.
        )
        kernels = self._kernels(old, new, Causes(edits, unapplied), others)
        # B0 code that nothing has touched would seem to cost nothing.
        is_untouched = original == given or (not after.rewrites and unapplied == edits.counts.keys())
        return ObjectCost(kernels, (), warnings) if is_untouched else ObjectCost(kernels, warnings)

    def _unchanged(self, before: CodeObject, after: CodeObject) -> dict[int, Kernel]:
        """Each wanted kernel by its row, as if its code were left alone."""
        allocations = before.kernels.allocated_vgprs.tolist(), after.kernels.allocated_vgprs.tolist()
        waves = {count: waves_on_a_simd(count) for count in set().union(*allocations)}
        return {
            row: Kernel(name, "", "", row, None, (), {}, {}, (waves[old], waves[new]), ())
            for row, (old, new) in enumerate(zip(*allocations, strict=True))
            if self._wanted(name := before.kernels.name(row))
        }

    def _kernels(
        self, original: Program, rewritten: Program, causes: Causes, others: dict[str, Options]
    ) -> list[Kernel]:
        kernels = self._unchanged(original.object, rewritten.object)
        if not kernels:
            return []
        old, new = Blocks(original), Blocks(rewritten)
        rows = [row for row in cycles.changed_kernels(old, new) if row in kernels]
        costs = cycles.compare_kernels(old, new, rows, self._prices, every_loop=False)
        on_main = causes.on_passes([cost.main.original for cost in costs])
        for row, cost, rules in zip(rows, costs, on_main, strict=True):
            kernels[row] = kernels[row]._replace(
                main=_pass_cost(cost.main),
                loops=tuple(map(_pass_cost, cost.loops)),
                rules=rules,
                sites=causes.in_kernel(row),
                rounding=causes.rounding(row),
                is_partial=cost.is_partial,
            )
        for row in kernels.keys() - rows:  # Only what it calls has changed.
            if sites := causes.in_kernel(row):
                kernels[row] = kernels[row]._replace(
                    sites=sites, rounding=causes.rounding(row), is_partial=True
                )
        if slower := {
            row: cost.main for row, cost in zip(rows, costs, strict=True) if kernels[row].is_slower
        }:
            before = cycles.cycles_by_opcode(old, [main.original for main in slower.values()])
            after = cycles.cycles_by_opcode(new, [main.rewritten for main in slower.values()])
            for row, extra in zip(slower, map(_extra, before, after), strict=True):
                kernels[row] = kernels[row]._replace(extra=extra)
            for flags, options in others.items():
                for row, slowdown in self._slowdowns(old, list(slower), options):
                    kernels[row] = _with_alternative(kernels[row], Alternative(flags, slowdown))
        return list(kernels.values())

    def _slowdowns(self, old: Blocks, rows: list[int], options: Options) -> Iterator[tuple[int, Span]]:
        """Options that are refused are no alternative."""
        with suppress(Refused):
            new = Blocks(Program(CodeObject(_rewrite(old.program.object.data, options).data)))
            costs = cycles.compare_kernels(old, new, rows, self._prices, every_loop=False)
            for row, cost in zip(rows, costs, strict=True):
                yield row, _span(cost.main.slowdown)


def _rewrite(data: bytes, options: Options) -> pipeline.Result:
    return pipeline.rewrite(data, registry.choose(options), options)


def _variations(options: Options, edits: Edits) -> Iterator[tuple[str, Options]]:
    """The options that differ in one choice which may be cheaper, and that give as correct a rewrite."""
    others = []
    if "wmma-k128" in edits.sites:
        others.append(options._replace(k128="fused" if options.k128 == "split" else "split"))
    if options.policy == "cautious":
        others.append(options._replace(policy="compiler"))
    if options.placement == "trampoline":
        others.append(options._replace(placement="auto"))
    return ((_flags(other, options), other) for other in others)


def _flags(options: Options, base: Options) -> str:
    """Those of `options` that `base` lacks."""
    own, others = (spelled_out(each).replace(" --", "\n--").splitlines() for each in (options, base))
    return " ".join(flag for flag in own if flag not in others and not flag.startswith("--target"))


def _with_alternative(kernel: Kernel, other: Alternative) -> Kernel:
    """It counts if it is noticeably cheaper at one end of the range, and no dearer at the other."""
    gains = [own / its for own, its in zip(kernel.slowdown, other.slowdown, strict=True)]
    if max(gains) < NOTICEABLE or min(gains) < 1 / NOTICEABLE:
        return kernel
    return kernel._replace(
        cheaper=tuple(sorted((*kernel.cheaper, other), key=lambda each: sum(each.slowdown)))
    )


def _extra(before: dict[str, Range], after: dict[str, Range]) -> tuple[Extra, ...]:
    """The kind of instruction that gains most cycles, and any that gain a quarter as many.

    A stall that only moves from one kind to another is no gain, so none gains more than the whole pass.
    """
    fast: Counter[str] = Counter()
    slow: Counter[str] = Counter()
    for sign, figures in (1, after), (-1, before):
        for name, each in figures.items():
            kind = f"{family[0]}*" if (family := SPLIT_FAMILY.match(name)) else name
            fast[kind] += sign * int(each.factor_1)
            slow[kind] += sign * int(each.factor_4)
    gains = {
        kind: _span(Range(*(max(min(more[kind], more.total()), 0) for more in (fast, slow)))) for kind in fast
    }
    names = sorted(gains, key=lambda name: -sum(gains[name]))[:MOST_EXTRA]
    least = max(sum(gains[names[0]]) / 4, 1)
    return tuple(Extra(name, gains[name]) for name in names if sum(gains[name]) >= least)


def _span(figures: Range) -> Span:
    return Span(min(figures), max(figures))


def _pass_cost(each: Comparison) -> PassCost:
    before, after = _span(each.original.cycles), _span(each.rewritten.cycles)
    return PassCost(each.address, each.original.is_loop, before, after, _span(each.slowdown))


def _lines(trip: Pass, changes: list[bool]) -> list[Line]:
    return [
        Line(line.address, str(line.instruction), _span(line.stall), is_changed)
        for line, is_changed in zip(trip.lines(), changes, strict=True)
    ]
