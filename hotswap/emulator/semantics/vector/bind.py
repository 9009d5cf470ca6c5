"""VALU instructions: binds an operation from the tables to an instruction's operands and modifiers."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from hotswap.emulator.number_formats import FLOATS, Array
from hotswap.emulator.semantics.lookup import Action, applied
from hotswap.emulator.semantics.vector import conversions, floating, integer
from hotswap.emulator.semantics.vector.dpp import Shuffle
from hotswap.emulator.semantics.vector.lanes import PREPARERS
from hotswap.emulator.semantics.vector.operands import (
    Converter,
    Modifiers,
    Reader,
    Writer,
    register_reader,
    register_writer,
    result_converter,
    saturates,
    unconverted,
    value_reader,
    word_reader,
)
from hotswap.emulator.semantics.vector.rounding import function_under
from hotswap.emulator.semantics.vector.table import Operation
from hotswap.emulator.wave import EVERY_LANE, Wave, lanes_of, mask_of
from hotswap.isa import EXEC_LO, VCC_LO, Instruction, Operand, Sgpr, Vgpr

_OPERATIONS = integer.OPERATIONS | floating.OPERATIONS | conversions.OPERATIONS
_ENCODING_SUFFIX = re.compile(r"(_e32|_e64)?(_dpp)?$")
_DESTINATION_HALF = 8  # in op_sel

# By name: the kind of a 16-bit source, the kind of the result, and whether that goes to the upper half.
_MIXED = {
    "v_fma_mix_f32": ("f16", "f32", False),
    "v_fma_mixlo_f16": ("f16", "f16", False),
    "v_fma_mixhi_f16": ("f16", "f16", True),
    "v_fma_mix_f32_bf16": ("bf16", "f32", False),
    "v_fma_mixlo_bf16": ("bf16", "bf16", False),
    "v_fma_mixhi_bf16": ("bf16", "bf16", True),
}
_PACKED_ALIASES = {"v_add_u16": "v_add_nc_u16", "v_add_i16": "v_add_nc_i16"}
_PACKED_ALIASES |= {"v_sub_u16": "v_sub_nc_u16", "v_sub_i16": "v_sub_nc_i16"}


class _Step(NamedTuple):
    """One operation on the lanes. An instruction evaluates all its steps before it writes any result."""

    name: str
    kind: str  # of the first result
    function: Callable[..., Any]
    sources: list[Reader]
    results: list[tuple[Converter, Writer]]
    extras: dict[str, Callable[[Wave], Any]]

    def evaluate(self, wave: Wave) -> list[tuple[Writer, Array]]:
        extras = {name: read(wave) for name, read in self.extras.items()}
        function = function_under(wave, self.name, self.kind, self.function)
        values = function(*[read(wave) for read in self.sources], **extras)
        pairs = zip(self.results, values if len(self.results) > 1 else (values,), strict=True)
        return [(write, convert(wave, value)) for (convert, write), value in pairs]

    @property
    def is_simple(self) -> bool:
        """Whether its one result is a function of the sources alone, written as it is."""
        is_one_plain_result = [convert for convert, _ in self.results] == [unconverted]
        return is_one_plain_result and self.kind not in FLOATS and not self.extras


def prepare(instruction: Instruction) -> Action | None:
    name = _ENCODING_SUFFIX.sub("", instruction.name)
    if name in PREPARERS:
        modifiers = Modifiers(instruction)
        if instruction.opcode.dpp:
            return None
        action = PREPARERS[name](modifiers)
        modifiers.refuse_rest()
        return action
    if "v_dual_dot2acc" in name:
        return None
    steps: list[_Step] = []
    for component in instruction.components:
        binder = _Binder(component)
        bound = binder.steps()
        if not bound:
            return None
        binder.modifiers.refuse_rest()
        steps += bound
    shuffle = binder.shuffle
    if not shuffle and all(step.is_simple for step in steps):
        return _simple_action(steps)

    def run(wave: Wave) -> None:
        lanes = shuffle.written(wave) if shuffle else wave.active
        for results in [step.evaluate(wave) for step in steps]:
            for write, codes in results:
                write(wave, codes, lanes)

    return run


def _simple_action(steps: list[_Step]) -> Action:
    """Most of what a kernel runs is integer arithmetic, which has no use for MODE or converters."""
    compute, write = applied(steps[0].function, steps[0].sources), steps[0].results[0][1]
    if len(steps) == 1:
        return lambda wave: write(wave, compute(wave), lanes_of(wave.sgprs[EXEC_LO.index]))
    _, second = steps
    compute_second, write_second = applied(second.function, second.sources), second.results[0][1]

    def run(wave: Wave) -> None:
        codes, second_codes, lanes = compute(wave), compute_second(wave), wave.active
        write(wave, codes, lanes)
        write_second(wave, second_codes, lanes)

    return run


class _Binder:
    def __init__(self, instruction: Instruction) -> None:
        self.name = _ENCODING_SUFFIX.sub("", instruction.name)
        self.modifiers = Modifiers(instruction)
        self.shuffle = Shuffle(self.modifiers) if instruction.opcode.dpp else None
        operands = list(zip(instruction.opcode.operands, instruction.operands, strict=True))
        self.destinations = [operand for spec, operand in operands if spec.written] or [EXEC_LO]
        self.sources = [(spec.name, operand) for spec, operand in operands if not spec.written]

    def steps(self) -> list[_Step]:
        if self.name in _MIXED:
            return [self._mixed(*_MIXED[self.name])]
        if self.name.startswith("v_pk_"):
            single = self.name.replace("v_pk_", "v_")
            operation = _OPERATIONS.get(_PACKED_ALIASES.get(single, single))
            return (
                [self._packed(operation, half) for half in (0, 1)]
                if operation and not operation.extras
                else []
            )
        operation = _OPERATIONS.get(self.name.replace("v_cmpx_", "v_cmp_").replace("v_s_", "v_"))
        return [self._plain(operation)] if operation else []

    def _registers(self, place: int, kind: str) -> Reader:
        registers = register_reader(self.sources[place][1], kind)
        return self.shuffle.reader(registers) if self.shuffle and place == 0 else registers

    def _plain(self, operation: Operation) -> _Step:
        take, kinds = self.modifiers.take, operation.results
        sources = [self._source(place, kind) for place, kind in enumerate(operation.sources)]
        upper = take("op_sel", _DESTINATION_HALF) if len(kinds) == 1 and kinds[0].endswith("16") else 0
        if len(kinds) > len(self.destinations):  # two halves of one register
            results = [self._result(self.destinations[0], kind, half) for half, kind in enumerate(kinds)]
        else:
            results = [
                self._result(each, kind, upper) for each, kind in zip(self.destinations, kinds, strict=True)
            ]
        extras = {name: self._extra(name, kinds[0], upper) for name in operation.extras}
        return _Step(self.name, kinds[0], operation.function, sources, results, extras)

    def _source(self, place: int, kind: str) -> Reader:
        name, operand = self.sources[place]
        if kind == "mask":
            return partial(_read_mask, operand)
        # An immediate among the sources has no modifier bits, and does not move those of the others.
        bit = 1 << int(name[-1]) if name[-1].isdigit() else 0
        take, signed = self.modifiers.take, bit if kind[0] in "fb" else 0
        absolute, negated = take("abs", signed), take("neg", signed)
        if not (absolute or negated or self.shuffle) and (read := word_reader(operand, kind)):
            return read
        upper = take("op_sel", bit) if kind.endswith("16") else 0
        return value_reader(
            self._registers(place, kind), kind, upper=upper, absolute=absolute, negated=negated
        )

    def _extra(self, name: str, kind: str, upper: int) -> Callable[[Wave], Any]:
        if name == "old":
            return value_reader(register_reader(self.destinations[0], kind), kind, upper=upper)
        if name == "vcc":
            return partial(_read_mask, VCC_LO)
        if name == "saturate":
            return saturates
        value = self.modifiers.take(name)
        return lambda wave: value

    def _result(self, destination: Operand, kind: str, upper: int) -> tuple[Converter, Writer]:
        convert = result_converter(self.modifiers, kind)
        if kind == "mask":
            return convert, partial(_write_mask, destination)
        if self.name.startswith("v_s_"):
            return convert, lambda wave, codes, lanes: wave.write_scalar(destination, int(codes[0]))
        return convert, register_writer(destination, kind, upper)

    def _packed(self, operation: Operation, half: int) -> _Step:
        take = self.modifiers.take
        select, negate = ("op_sel_hi", "neg_hi") if half else ("op_sel", "neg_lo")
        sources = []
        for place, kind in enumerate(operation.sources):
            upper = take(select, 1 << place)
            if kind == "f32":
                registers = _packed_f32_half(self.sources[place][1], upper)
            else:
                registers = self._registers(place, kind)
            negated = take(negate, 1 << place) if "f" in kind else 0
            sources.append(value_reader(registers, kind, upper=upper, negated=negated))
        destination, kind = self.destinations[0], operation.results[0]
        if kind == "f32" and isinstance(destination, Vgpr):
            destination = destination.part(half)
        results = [self._result(destination, kind, half)]
        return _Step(self.name, kind, operation.function, sources, results, {})

    def _mixed(self, narrow: str, result: str, upper: bool) -> _Step:
        take = self.modifiers.take
        sources = []
        for place in range(3):
            bit = 1 << place
            kind = narrow if take("op_sel_hi", bit) else "f32"
            signs = {"absolute": take("abs", bit), "negated": take("neg", bit)}
            sources.append(
                value_reader(self._registers(place, kind), kind, upper=take("op_sel", bit), **signs)
            )
        results = [self._result(self.destinations[0], result, upper)]
        return _Step(self.name, result, floating.fused, sources, results, {})


def _read_mask(operand: Operand, wave: Wave) -> Array:
    return lanes_of(wave.read_scalar(operand))


def _write_mask(destination: Operand, wave: Wave, flags: Array, lanes: Array) -> None:
    wave.write_scalar(destination, mask_of(flags if lanes is EVERY_LANE else flags & lanes))


def _packed_f32_half(operand: Operand, upper: int) -> Reader:
    """A scalar source gives its first 32 bits to both halves."""
    if isinstance(operand, Vgpr):
        return register_reader(operand.part(bool(upper)), "f32")
    if isinstance(operand, Sgpr):
        operand = operand.part(0)
    return register_reader(operand, "f32")
