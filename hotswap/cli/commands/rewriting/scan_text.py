"""What `hotswap scan` prints: totals, each file, the kernels with the most sites, then any obstacles."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hotswap.cli import process, rule_options, terminal
from hotswap.cli.process import counted
from hotswap.cli.terminal import Column
from hotswap.errors import printable

if TYPE_CHECKING:
    from hotswap import Scan

MOST_KERNELS = 10
SITES, BY_RULE = Column("Sites", is_number=True), Column("By rule", style=terminal.ASIDE)


class Scanned(NamedTuple):
    path: str
    found: Scan  # of the whole file
    kernels: Mapping[str, Mapping[str, int]]  # those that `--kernel` chose
    counts: Mapping[str, int]  # in those kernels
    places: Mapping[str, str]  # with which the keys of `kernels` start, in a container

    @property
    def sites(self) -> int:
        return sum(self.counts.values())

    @property
    def hidden_sites(self) -> int:
        return sum(self.found.counts.values()) - self.sites


class _Kernel(NamedTuple):
    place: str
    name: str
    counts: Mapping[str, int]

    @property
    def sites(self) -> int:
        return sum(self.counts.values())


def place_and_name(key: str, places: Mapping[str, str]) -> tuple[str, str]:
    """A key of `Scan.kernels` starts with the object's place, if it lies in a container."""
    return (places[key], key.removeprefix(f"{places[key]}: ")) if key in places else ("", key)


def show(files: Sequence[Scanned], all_kernels: bool) -> None:
    with_sites = [file for file in files if file.counts]
    has_total = len(files) > 1 and bool(with_sites)
    if has_total:
        _show_total(with_sites, len(files))
    has_table = has_total and terminal.is_terminal()
    if has_table:
        rows = ((file.path, f"{file.sites:,}", _by_rule(file.counts)) for file in with_sites)
        terminal.print_table([Column("File"), SITES, BY_RULE], rows)
        print()
    for file in files:
        is_in_table = has_table and bool(file.counts)
        if not is_in_table or file.hidden_sites or file.found.rewritten_by:
            terminal.print_lines(_summary(file))
        if not is_in_table:
            _show_rules(file.counts)
    _show_kernels(with_sites, all_kernels, name_files=len(files) > 1)
    for file in files:
        terminal.print_lines(_remarks(file))


def _show_total(with_sites: Sequence[Scanned], scanned: int) -> None:
    total = sum((Counter(file.counts) for file in with_sites), Counter[str]())
    sites = counted(total.total(), "site")
    terminal.print_line(
        f"total: {sites} to rewrite in {len(with_sites):,} of {scanned:,} files", terminal.HEADING
    )
    _show_rules(dict(total.most_common()))
    print()


def _show_rules(counts: Mapping[str, int]) -> None:
    if counts and terminal.is_terminal():
        terminal.print_table([Column("Rule"), SITES], ((rule, f"{n:,}") for rule, n in counts.items()))
    else:
        terminal.print_lines(_plain(rule_options.count_lines(counts)))


def _summary(file: Scanned) -> Iterator[tuple[str, str]]:
    name, found = printable(file.path), file.found
    sites, instructions = counted(file.sites, "site"), counted(found.instructions, "instruction")
    if found.exempt:
        reason = "built for gfx1250-strict, so its compiler vouches for it"
        yield f"{name}: nothing to rewrite: {reason}", terminal.GOOD
    elif file.hidden_sites:
        rest = f"{file.hidden_sites:,} elsewhere"
        yield f"{name}: {sites} to rewrite in the chosen kernels, and {rest}", terminal.HEADING
    elif found.counts:
        yield f"{name}: {sites} to rewrite in {instructions}", terminal.HEADING
    elif not found.needs_rewrite and not found.instructions:
        yield f"{name}: nothing to rewrite", terminal.GOOD
    elif not found.needs_rewrite:
        yield f"{name}: nothing to rewrite in {instructions}", terminal.GOOD
    rewrites = Counter((entry.version, entry.options) for entry in found.rewritten_by)
    for (version, flags), count in rewrites.items():
        which = f"{counted(count, 'object')} " if found.rewritten_by[0].member else ""
        yield printable(f"  {which}rewritten by hotswap {version} with {flags}"), ""


def _remarks(file: Scanned) -> Iterator[tuple[str, str]]:
    """`--kernel` hides none of these, since each holds for the whole file."""
    found = file.found
    if found.refused:
        sites = counted(len(found.refused), "site")
        yield f"{printable(file.path)}: {sites} cannot be rewritten safely", terminal.BAD
        yield from _plain(process.refusal_lines(found.refused))
    yield from ((line, terminal.BAD) for line in process.unsupported_lines(file.path, found.unsupported))
    yield from _plain(process.note_lines(file.path, found.notes))


def _kernels(file: Scanned, name_file: bool) -> Iterator[_Kernel]:
    for key, counts in file.kernels.items():
        if counts:
            place, name = place_and_name(key, file.places)
            yield _Kernel(": ".join(filter(None, (file.path, place))) if name_file else place, name, counts)


def _show_kernels(files: Sequence[Scanned], all_kernels: bool, name_files: bool) -> None:
    kernels = [kernel for file in files for kernel in _kernels(file, name_files)]
    if not kernels:
        return
    kernels.sort(key=lambda kernel: -kernel.sites)
    shown = kernels if all_kernels else kernels[:MOST_KERNELS]
    print()
    terminal.print_line("kernels, by number of sites:", terminal.HEADING)
    if terminal.is_terminal():
        _show_kernel_table(shown)
    else:
        for place, name, counts in shown:
            print(printable(f"  in {place}{': ' if place else ''}{name}: {_by_rule(counts)}"))
    if rest := len(kernels) - len(shown):
        terminal.print_line(f"  and {rest:,} more, which --all lists", terminal.ASIDE)


def _show_kernel_table(kernels: Sequence[_Kernel]) -> None:
    columns = [SITES, Column("Kernel"), BY_RULE]
    rows = [[f"{each.sites:,}", terminal.kernel_name(each.name), _by_rule(each.counts)] for each in kernels]
    if any(kernel.place for kernel in kernels):
        columns.append(Column("In", style=terminal.ASIDE))
        for row, kernel in zip(rows, kernels, strict=True):
            row.append(kernel.place)
    terminal.print_table(columns, rows)


def _by_rule(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{rule} {count:,}" for rule, count in counts.items())


def _plain(lines: Sequence[str]) -> list[tuple[str, str]]:
    return [(line, "") for line in lines]
