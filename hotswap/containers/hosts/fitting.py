"""Makes a run of bundles fit its section, by compressing no more of them, and no harder, than it must."""

from hotswap.containers import bundle
from hotswap.containers.base import Buffer, Changes, size_of
from hotswap.elf.records import align

# zstd's levels, each with the largest bundle that is worth its time: the last does a few MB in a second.
EFFORTS = ((3, 8 << 30), (6, 8 << 30), (12, 1 << 30), (19, 32 << 20))


def fit(run: bundle.Run, changes: Changes, room: int, *, may_move: bool) -> Changes | None:
    """New contents with which each bundle stays in its place, or all can be packed; else None."""
    fitted = dict(changes)
    starts = [start for start, _ in run.spans]
    places = [end - start for start, end in zip(starts, [*starts[1:], room], strict=True)]
    members = range(len(starts))

    def parts(member: int) -> list[Buffer]:
        return list(fitted.get(member, [run.read(member)]))

    def packed_size(member: int, size: int) -> int:
        return size if member == members[-1] else align(size, run.alignment)

    sizes = [size_of(parts(member)) for member in members]
    outgrown = {member for member in members if sizes[member] > places[member]}
    total = sum(map(packed_size, members, sizes))
    for level, largest in EFFORTS:
        # Small ones first: the time goes with the size, and the first few may be enough.
        for member in sorted(members, key=lambda member: (member not in outgrown, sizes[member])):
            if not outgrown or (may_move and total <= room):
                return fitted
            if not may_move and member not in outgrown:
                continue
            smaller = bundle.squeezed(parts(member), level, largest)
            if smaller is None:
                continue
            size = size_of(smaller)
            saving = packed_size(member, sizes[member]) - packed_size(member, size)
            if saving > 0:
                fitted[member], sizes[member], total = smaller, size, total - saving
                if size <= places[member]:
                    outgrown.discard(member)
    return fitted if not outgrown or (may_move and total <= room) else None
