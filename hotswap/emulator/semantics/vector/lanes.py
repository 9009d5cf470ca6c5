"""Moves between lanes, between VGPRs and SGPRs, and to or from a VGPR that M0 selects."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hotswap.emulator.number_formats import Array
from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.semantics.vector.operands import (
    Modifiers,
    register_reader,
    register_writer,
    value_reader,
)
from hotswap.emulator.wave import Fault, NotModelled, Wave
from hotswap.isa import M0, Operand, Vgpr
from hotswap.isa.hardware import LANES

_LANE = np.arange(LANES)


def _nothing(modifiers: Modifiers) -> Action:
    return lambda wave: None


def _illegal(modifiers: Modifiers) -> Action:
    def run(wave: Wave) -> None:
        raise Fault("v_illegal was executed")

    return run


def _read_lane(modifiers: Modifiers) -> Action:
    destination, source, *selector = modifiers.instruction.operands
    read = register_reader(source, "u32")

    def run(wave: Wave) -> None:
        lane = wave.read_scalar(selector[0]) % LANES if selector else wave.active.argmax()
        wave.write_scalar(destination, int(read(wave)[lane]))

    return run


def _write_lane(modifiers: Modifiers) -> Action:
    destination, source, selector = modifiers.instruction.operands
    read, write = register_reader(source, "u32"), register_writer(destination, "u32")
    return lambda wave: write(wave, read(wave), np.equal(_LANE, wave.read_scalar(selector) % LANES))


def _swap(kind: str, modifiers: Modifiers) -> Action:
    first, second = modifiers.instruction.operands
    sides = [(first, modifiers.take("op_sel", 8)), (second, modifiers.take("op_sel", 1))]
    readers = [value_reader(register_reader(operand, kind), kind, upper=upper) for operand, upper in sides]
    writers = [register_writer(operand, kind, upper) for operand, upper in reversed(sides)]

    def run(wave: Wave) -> None:
        for write, values in zip(writers, [read(wave) for read in readers], strict=True):
            write(wave, values, wave.active)

    return run


def _fetch(wave: Wave, values: Array, sources: Array, inactive: int, zero: int) -> tuple[Array, Array]:
    """Other lanes' values, and the lanes to write: an inactive source gives zero or no write."""
    active = wave.active
    present = active[sources] | bool(inactive)
    return np.where(present, values[sources], 0), active & (present | bool(zero))


def _permute_rows(other_row: bool, modifiers: Modifiers) -> Action:
    destination, source, *selectors = modifiers.instruction.operands
    read, write = register_reader(source, "u32"), register_writer(destination, "u32")
    choices = [register_reader(selector, "u32") for selector in selectors]
    inactive, zero = modifiers.take("op_sel", 1), modifiers.take("op_sel", 2)
    row = _LANE & 16 ^ 16 * other_row

    def run(wave: Wave) -> None:
        columns = choices[0](wave)
        if len(choices) == 2:  # sixteen nibbles in two scalars, not a column in each lane
            columns = np.where(_LANE & 8, choices[1](wave), columns) >> 4 * (_LANE % 8)
        write(wave, *_fetch(wave, read(wave), row | columns & 15, inactive, zero))

    return run


def _swap_rows(modifiers: Modifiers) -> Action:
    """The upper row of the first register changes places with the lower row of the second."""
    first, second = modifiers.instruction.operands
    readers = [register_reader(operand, "u32") for operand in (second, first)]
    writers = [register_writer(operand, "u32") for operand in (first, second)]
    inactive, zero = modifiers.take("fi"), modifiers.take("bound_ctrl")

    def run(wave: Wave) -> None:
        fetched = [_fetch(wave, read(wave), _LANE ^ 16, inactive, zero) for read in readers]
        for write, (values, lanes), row in zip(writers, fetched, (_LANE >= 16, _LANE < 16), strict=True):
            write(wave, values, lanes & row)

    return run


def _permute_groups(pattern: Callable[[Array, int], Array], modifiers: Modifiers) -> Action:
    """`pattern` gives the source within a group of lanes. A lane whose source is outside it reads itself."""
    destination, source, amount, group = modifiers.instruction.operands
    read, write = register_reader(source, "u32"), register_writer(destination, "u32")

    def run(wave: Wave) -> None:
        size, distance = wave.read_scalar(group), wave.read_scalar(amount)
        if size not in (2, 4, 8, 16, 32) or distance >= size:
            raise NotModelled(f"{modifiers.instruction.name} by {distance} in groups of {size} lanes")
        column = pattern(_LANE % size, distance)
        sources = np.where((column >= 0) & (column < size), _LANE - _LANE % size + column, _LANE)
        write(wave, read(wave)[sources], wave.active)

    return run


def _move_relative(source_moves: bool, destination_moves: bool, modifiers: Modifiers) -> Action:
    destination, source = modifiers.instruction.operands

    def moved(wave: Wave, operand: Operand) -> Vgpr:
        if not isinstance(operand, Vgpr):
            raise NotModelled("a relative move of something other than a VGPR")
        index = operand.index + wave.read_scalar(M0)
        if index >= len(wave.vgprs):
            raise Fault(f"M0 selects v{index}, but the wave has {len(wave.vgprs)} VGPRs")
        return Vgpr(index)

    def run(wave: Wave) -> None:
        if wave.active.any():
            values = register_reader(moved(wave, source) if source_moves else source, "u32")(wave)
            target = moved(wave, destination) if destination_moves else destination
            register_writer(target, "u32")(wave, values, wave.active)

    return run


PREPARERS: dict[str, Callable[[Modifiers], Action]] = {
    "v_nop": _nothing,
    "v_pipeflush": _nothing,
    "v_permlane64_b32": _nothing,  # in wave32
    "v_illegal": _illegal,
    "v_readlane_b32": _read_lane,
    "v_readfirstlane_b32": _read_lane,
    "v_writelane_b32": _write_lane,
    "v_swap_b16": partial(_swap, "u16"),
    "v_swap_b32": partial(_swap, "u32"),
    "v_permlane16_b32": partial(_permute_rows, False),
    "v_permlane16_var_b32": partial(_permute_rows, False),
    "v_permlanex16_b32": partial(_permute_rows, True),
    "v_permlanex16_var_b32": partial(_permute_rows, True),
    "v_permlane16_swap_b32": _swap_rows,
    "v_permlane_bcast_b32": partial(_permute_groups, np.full_like),
    "v_permlane_up_b32": partial(_permute_groups, np.subtract),
    "v_permlane_down_b32": partial(_permute_groups, np.add),
    "v_permlane_xor_b32": partial(_permute_groups, np.bitwise_xor),
    "v_movrels_b32": partial(_move_relative, True, False),
    "v_movreld_b32": partial(_move_relative, False, True),
    "v_movrelsd_b32": partial(_move_relative, True, True),
}
