"""Lays loops out in a line, so that later passes see one list of steps.

carry     copies its operands to its results, all at once: into a loop, and from one trip to the next
loop      skips the body if the counter has reached the bound; its other operands are the loop's arguments
repeat    advances the counter and goes back; it also reads all that the body needs from outside
"""

from collections.abc import Iterator

from hotswap.compiler.machine.nodes import Loop, Step


def flatten(body: list[Step | Loop]) -> list[Step]:
    return [step for item in body for step in (_flat_loop(item) if isinstance(item, Loop) else [item])]


def _flat_loop(loop: Loop) -> Iterator[Step]:
    bounds, stride, line = [loop.counter, loop.stop], {"step": loop.step}, loop.line
    body = [*flatten(loop.body), Step("carry", loop.results, [*loop.yields], line=line)]
    inner = {loop.counter, *loop.arguments, *(result for step in body for result in step.results)}
    outer = dict.fromkeys(each for step in body for each in step.inputs if each not in inner)
    yield Step("carry", [loop.counter, *loop.arguments], [loop.start, *loop.initial], line=line)
    yield Step("loop", [], [*bounds, *loop.arguments], stride, line=line)
    yield from body
    yield Step("repeat", [], [*bounds, *outer], stride, line=line)


def loops(steps: list[Step]) -> Iterator[tuple[int, int]]:
    """The positions of each `loop` and its `repeat`, inner loops first."""
    open_loops = []
    for position, step in enumerate(steps):
        if step.name == "loop":
            open_loops.append(position)
        elif step.name == "repeat":
            yield open_loops.pop(), position
