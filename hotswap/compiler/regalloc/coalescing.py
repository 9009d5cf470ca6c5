"""Coalescing: related values join one group of registers wherever their contents never collide."""

from dataclasses import dataclass

from hotswap.compiler.machine.flattening import loops
from hotswap.compiler.machine.nodes import Step, Virtual
from hotswap.compiler.machine.relations import Cell, Relation, cells, relations
from hotswap.compiler.regalloc.liveness import Contents
from hotswap.compiler.rejection import Rejection
from hotswap.isa import Register, Vgpr


@dataclass(eq=False)
class Group:
    """As wide and as aligned as its `root`, within which the other members lie."""

    root: Virtual
    offsets: dict[Virtual, int]
    registers: list[Contents]
    fixed: int | None = None  # where the hardware puts it

    @property
    def alignment(self) -> int:
        return 1 if self.root.count == 1 else 2 if self.root.kind is Vgpr or self.root.count == 2 else 4


def coalesce(steps: list[Step], lives: dict[Cell, Contents]) -> list[Group]:
    groups: dict[Virtual, Group] = {}
    for step in steps:
        for result in step.results:
            groups[result] = Group(result, {result: 0}, [dict(lives[cell]) for cell in cells([result])])
        if step.name == "live_in" and isinstance(register := step.operands[0], Register):
            groups[step.results[0]].fixed = register.index
    for relation in _by_priority(steps):
        if not _join(groups, relation) and relation.kind == "tie":
            message = "an instruction overwrites a value that is still needed"
            raise Rejection("allocate", "live-tie", message, relation.result.line)
    return list(dict.fromkeys(groups.values()))


def _by_priority(steps: list[Step]) -> list[Relation]:
    """Ties, and then the moves that would cost most: those in the deepest loops, and the widest."""
    depths, found = [0] * len(steps), list[tuple[int, Relation]]()
    for head, tail in loops(steps):
        depths[head:tail] = [depth + 1 for depth in depths[head:tail]]
        # The `carry` before `repeat` makes both the next trip's arguments and the loop's results.
        carried = zip(steps[head - 1].results[1:], steps[tail - 1].results, strict=True)
        found += [(0, Relation("tie", argument, result, result.count)) for argument, result in carried]
    found += [(depth, each) for depth, step in zip(depths, steps, strict=True) for each in relations(step)]
    found.sort(key=lambda row: (row[1].kind != "tie", -row[0], -row[1].length))
    return [relation for _, relation in found]


def _join(groups: dict[Virtual, Group], relation: Relation) -> bool:
    outer, inner = groups[relation.source], groups[relation.result]
    shift = outer.offsets[relation.source] + relation.source_offset
    shift -= inner.offsets[relation.result] + relation.result_offset
    if outer is inner:
        return shift == 0
    if inner.root.count > outer.root.count or inner.fixed is not None:
        outer, inner, shift = inner, outer, -shift
    fits = 0 <= shift <= outer.root.count - inner.root.count and shift % inner.alignment == 0
    pairs = list(zip(outer.registers[shift:], inner.registers, strict=False))
    if not fits or inner.fixed is not None or any(_collide(*pair) for pair in pairs):
        return False
    for contents, added in pairs:
        contents.update({origin: contents.get(origin, 0) | times for origin, times in added.items()})
    for member, offset in inner.offsets.items():
        groups[member], outer.offsets[member] = outer, shift + offset
    return True


def _collide(first: Contents, second: Contents) -> bool:
    return any(
        times & other_times and origin != other
        for origin, times in first.items()
        for other, other_times in second.items()
    )
