"""Recognises a loop that stages its tiles in LDS, and partitions its work by halves of K.

copy from global memory to LDS;  barrier;  read LDS, and do two mmas on each accumulator;  barrier
"""

from collections.abc import Container, Iterable
from typing import NamedTuple

from hotswap.compiler.ir.algebra import Algebra
from hotswap.compiler.ir.nodes import Block, Module, Operation, Value
from hotswap.compiler.rejection import Rejection

INPUTS = ("A", "B", "the scale of A", "the scale of B")


class StagedLoop(NamedTuple):
    stores: list[Operation]
    buffers: list[Operation]  # the reservations of LDS that the stores fill
    halves: tuple[list[Operation], list[Operation]]  # the first mma of each accumulator, and the second


class Tag(NamedTuple):
    """Which part of K a value holds."""

    iteration: int  # 0 for this one, -1 for a value that is carried in
    half: int

    def __str__(self) -> str:
        return "an earlier iteration" if self.iteration else f"half {self.half}"


def needed(body: Block, values: Iterable[Value], known: Container[Value] = ()) -> list[Operation]:
    """The operations of the body that compute the values from those that are known, in order."""
    wanted, found = set(values), []
    for operation in reversed(body.operations):
        if any(each in wanted and each not in known for each in operation.results):
            wanted.update(operation.operands)
            found.append(operation)
    return found[::-1]


def inputs(mma: Operation) -> list[Value]:
    return mma.operands[:2] + mma.operands[3:]


def recognise(module: Module, loop: Operation, body: Block, algebra: Algebra) -> StagedLoop:
    if inner := next((each for each in body.operations if each.body), None):
        raise _refusal("cannot hold another loop", inner)
    effects = [each for each in body.operations if each.has_effects]
    stores = effects[:-2]
    if not stores or [each.name for each in effects] != ["store"] * len(stores) + ["barrier"] * 2:
        raise _refusal("must be: stores to LDS, a barrier, tile loads and mmas, a barrier", loop)
    buffers = list(dict.fromkeys(_buffer(body, store) for store in stores))
    start, stop = map(body.operations.index, effects[-2:])
    allowed, bases = {*stores, *body.operations[start:stop]}, {each.results[0] for each in buffers}
    for each in module.body.walk():
        if each not in allowed and not bases.isdisjoint(each.operands):
            raise _refusal("must have its LDS to itself, and read it only between its barriers", each)
    first, second = _halves(loop, body)
    for pair in zip(first, second, strict=True):
        _check_tags(body, pair, algebra)
    return StagedLoop(stores, buffers, (first, second))


def _refusal(reason: str, culprit: Operation) -> Rejection:
    return Rejection("pipeline", "loop-shape", f"a ping-pong loop {reason}", culprit.line)


def _depends(body: Block, values: list[Value], arguments: list[Value]) -> bool:
    used = {*values, *(value for each in needed(body, values) for value in each.operands)}
    return not used.isdisjoint(arguments)


def _buffer(body: Block, store: Operation) -> Operation:
    base, index, value, *mask = store.operands
    if not base.source or base.source.name != "lds":
        raise _refusal("can store only to LDS", store)
    # Otherwise an iteration could read what the one before it stored, which is in the other buffer.
    if _depends(body, [index, *mask], body.arguments):
        raise _refusal("must store to the same places in every iteration; mask the load instead", store)
    if _depends(body, [value], body.arguments[1:]):
        raise _refusal("copies an iteration ahead, so the copy cannot use a carried value", store)
    return base.source


def _halves(loop: Operation, body: Block) -> tuple[list[Operation], list[Operation]]:
    mmas = {each.results[0]: each for each in body.operations if each.name == "mma"}
    second = [each for each in mmas.values() if each.operands[2] in mmas]
    first = [mmas[each.operands[2]] for each in second]
    if not mmas or len(mmas) != 2 * len(second) or len({*first, *second}) != len(mmas):
        raise _refusal("needs two mmas on each accumulator, one for each half of K", loop)
    for mma in mmas.values():
        if any(each.name == "mma" for each in needed(body, inputs(mma) if mma in second else mma.operands)):
            raise _refusal("can pass the result of an mma only to the next on its accumulator", mma)
    return first, second


def _check_tags(body: Block, pair: tuple[Operation, Operation], algebra: Algebra) -> None:
    if len(pair[0].operands) != len(pair[1].operands):
        raise _refusal("needs scales for both halves of K, or for neither", pair[1])
    tags = [_tags(body, values, algebra) for values in zip(*map(inputs, pair), strict=True)]
    for mma, own in zip(pair, zip(*tags, strict=True), strict=True):
        if len(set(own)) > 1:
            found = ", ".join(f"{name} is from {tag}" for name, tag in zip(INPUTS, own, strict=False))
            raise Rejection("pipeline", "tag-mismatch", f"this mma mixes parts of K: {found}", mma.line)


def _tags(body: Block, values: tuple[Value, Value], algebra: Algebra) -> list[Tag]:
    """For one input of an accumulator's two mmas. Half 0 comes first, unless it is read from further on."""
    loads = [[each for each in needed(body, [value]) if each.name == "load"] for value in values]
    distances = [
        algebra.distance(a.operands[1], b.operands[1]) if a.operands[0] is b.operands[0] else None
        for a, b in zip(*loads, strict=False)
    ]
    is_reversed = bool(distances) and all(each is not None and each < 0 for each in distances)
    return [
        Tag(-_depends(body, [value], body.arguments[1:]), position ^ is_reversed)
        for position, value in enumerate(values)
    ]
