"""Checks that each prefetch still fetches the code, or the data, that it did."""

from bisect import bisect_right
from collections.abc import Iterator

from hotswap.verifier.alignment import Alignment, Run
from hotswap.verifier.pc_values import Prefetch
from hotswap.verifier.verdict import Failure, failure_at


def misdirected_prefetches(alignment: Alignment) -> Iterator[Failure]:
    runs = sorted(alignment.runs) if alignment.pc_values.prefetches else []
    for prefetch in alignment.pc_values.prefetches:
        if not _is_on_target(alignment, runs, prefetch):
            reason = (
                f"it fetched {prefetch.old_target:#x}, but {prefetch.new_target:#x} is not where that is now"
            )
            yield failure_at(alignment.old.image, prefetch.instruction, reason)


def _is_on_target(alignment: Alignment, runs: list[Run], prefetch: Prefetch) -> bool:
    old, new, (index, before, after) = alignment.old.image, alignment.new.image, prefetch
    if "_data" in old.name(index):
        return before == after
    target = old.containing(before)
    row = bisect_right(runs, target, key=lambda run: run.old) - 1
    run = runs[row]
    if not old.is_code(before & ~3) or not run.old <= target < run.old + run.length:
        # It fetched nothing that runs, so it need only stay within the image.
        return before == after or 0 <= after <= new.object.loads[-1].end
    counterpart = run.new + target - run.old
    members = [counterpart, *(alignment.changes[target].new if target in alignment.changes else ())]
    if any(new.addresses[member] <= after < new.end_of(member) for member in members):
        return True
    # What a trampoline moved out is still reached from its old place, as is another function.
    has_left = new.function_row(counterpart) != new.function_row(new.containing(before))
    is_past_end = new.addresses[counterpart] >= old.object.code_sections[-1].end
    is_elsewhere = has_left or is_past_end or old.function_row(target) != old.function_row(index)
    return before == after and (is_elsewhere or _left_by_a_jump(alignment, runs, row))


def _left_by_a_jump(alignment: Alignment, runs: list[Run], row: int) -> bool:
    """Whether an added jump stands where the code before this run starts to lie at other addresses."""
    old, new = alignment.old.image, alignment.new.image
    first = old.function_span(runs[row].old).start
    while row >= 0 and runs[row].old >= first:
        if old.addresses[runs[row].old] == new.addresses[runs[row].new]:
            first = runs[row].old + runs[row].length
            break
        row -= 1
    index = new.containing(old.addresses[first])
    while new.name(index) == "s_nop":
        index += 1
    return index in alignment.new.glue and old.containing(new.addresses[index]) not in alignment.old.glue
