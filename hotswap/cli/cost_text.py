"""What `hotswap cost` prints for people: the totals, then the costliest kernels."""

from collections import Counter
from collections.abc import Iterator

from hotswap.api.cost.records import ESTIMATES, Costs, Kernel, Span
from hotswap.cli import terminal
from hotswap.cli.process import counted
from hotswap.cli.terminal import Column

COLUMNS = [
    Column("slowdown", is_number=True, style=terminal.HEADING),
    Column("cycles before", is_number=True),
    Column("after", is_number=True),
    Column("causes and effects"),
    Column("kernel"),
]


def show(costs: Costs, most: int | None, *, with_unaffected: bool) -> None:
    """`most` is how many kernels each table has."""
    terminal.print_line(ESTIMATES, terminal.ASIDE)
    kernels = costs.kernels
    for line, style in _totals(costs):
        terminal.print_line(line, style)
    groups = {
        "Slower main loops, for one trip": [each for each in kernels if each.is_slower and each.has_loop],
        "Slower kernels with no loop": [each for each in kernels if each.is_slower and not each.has_loop],
        "Other kernels": [
            each for each in kernels if not each.is_slower and (with_unaffected or _has_effects(each))
        ],
    }
    is_one_object = len({(kernel.path, kernel.member) for kernel in kernels}) == 1
    for heading, group in groups.items():
        if group:
            print()
            terminal.print_line(f"{heading}:", terminal.HEADING)
            terminal.print_table(COLUMNS, (_row(kernel, is_one_object) for kernel in group[:most]))
            if most is not None and len(group) > most:
                terminal.print_line(f"  and {len(group) - most:,} more; --all lists them", terminal.ASIDE)


def _totals(costs: Costs) -> Iterator[tuple[str, str]]:
    kernels = costs.kernels
    if costs.refused or costs.unsupported or costs.errors:
        yield "Incomplete: what is refused, unsupported or unreadable is left out.", terminal.BAD
    if not kernels:
        yield "No gfx1250 kernel was estimated.", ""
        return
    slower = [kernel for kernel in kernels if kernel.is_slower]
    in_loops = sum(kernel.has_loop for kernel in slower)
    losers = sum(kernel.loses_occupancy for kernel in kernels)
    yield (
        f"Of {counted(len(kernels), 'kernel')}: {in_loops:,} slower in the main loop, "
        f"{len(slower) - in_loops:,} slower with no loop, {losers:,} with lower occupancy.",
        terminal.HEADING,
    )
    if costs.options and not any(kernel.main or kernel.sites for kernel in kernels):
        yield "The rewrite changes none of them. To cost an earlier rewrite, name its original first.", ""
    for change, count in Counter(change for each in kernels for change in each.rounding).most_common():
        yield f"Rounding changes in {counted(count, 'kernel')}: {change}.", terminal.WARNING
    for flags, count in Counter(other.options for each in slower for other in each.cheaper).most_common():
        yield f"A rewrite with {flags} would be cheaper for {counted(count, 'kernel')}.", terminal.GOOD


def _has_effects(kernel: Kernel) -> bool:
    may_hide_cost = kernel.is_partial and kernel.sites
    return bool(kernel.loses_occupancy or kernel.rounding or may_hide_cost or _worst_loop(kernel))


def _row(kernel: Kernel, is_one_object: bool) -> list[str]:
    name = terminal.kernel_name(kernel.name)
    if not is_one_object:
        name += f" in {kernel.path}" + (f": {kernel.member}" if kernel.member else "")
    spans = [cycles(kernel.main.before), cycles(kernel.main.after)] if kernel.main else ["", ""]
    return [ratio(kernel.slowdown), *spans, "; ".join(_notes(kernel)), name]


def _notes(kernel: Kernel) -> Iterator[str]:
    if kernel.rules:
        yield "sites: " + ", ".join(f"{rule} {count:,}" for rule, count in kernel.rules.items())
    elif kernel.is_slower:
        yield "what was added for sites elsewhere"
    else:
        yield "no site on its main pass" if kernel.sites else "no site"
    yield from effects(kernel)


def effects(kernel: Kernel) -> Iterator[str]:
    if kernel.extra:
        yield "more cycles at " + ", ".join(f"{name} ({cycles(more)})" for name, more in kernel.extra)
    if worst := _worst_loop(kernel):
        yield worst
    if kernel.loses_occupancy:
        yield "occupancy falls from {} to {} waves".format(*kernel.waves)
    if kernel.rounding:
        yield "rounding changes"
    if kernel.is_partial:
        yield "calls left out"
    for other in kernel.cheaper:
        yield f"{ratio(other.slowdown)} with {other.options}"


def _worst_loop(kernel: Kernel) -> str:
    """Of a loop that slows down more than the main one, since the model cannot know which runs most."""
    worst = max(kernel.loops, key=lambda loop: loop.slowdown.high, default=None)
    if worst is None or round(worst.slowdown.high, 2) <= max(round(kernel.slowdown.high, 2), 1):
        return ""
    return f"{ratio(worst.slowdown)} in the loop at {worst.address:#x}"


def ratio(span: Span) -> str:
    return "-".join(dict.fromkeys(f"{end:.2f}" for end in span)) + "x"


def cycles(span: Span) -> str:
    return "-".join(dict.fromkeys(f"{end:,}" for end in span))
