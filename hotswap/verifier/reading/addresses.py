"""Finds out what code does with the program counter, by running its scalar arithmetic in the emulator."""

from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hotswap.emulator.semantics.lookup import action_of
from hotswap.emulator.wave import Fault, Wave
from hotswap.isa import Sgpr, Unit
from hotswap.verifier.reading.image import Image, Kind, decoded
from hotswap.verifier.reading.memory import ModelMemory

HORIZON = 48  # instructions


class Use(Enum):
    TRANSFER = "jumped to or called"
    READ = "loaded or prefetched from"
    KEPT = "kept for later"
    MIXED = "combined with something unknown"


class Computed(NamedTuple):
    pair: Sgpr
    address: int
    steps: tuple[int, ...]  # the instructions that adjust the pair
    use: Use
    user: int  # the instruction at which that was decided
    written: int  # by the steps, SCC included
    prefetches: tuple[int, ...] = ()  # the s_prefetch_inst that use it as their base


class Jump(NamedTuple):
    """Instructions that do nothing but go to one address, or call it."""

    address: int
    instructions: tuple[int, ...]
    written: int  # scalar registers, not counting the link of a call
    link: Sgpr | None = None


class Addresses:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._wave = Wave(ModelMemory(0), ModelMemory(0), vgpr_count=0)
        self._computed: dict[int, Computed] = {}
        self._jumps: dict[int, Jump | None] = {}

    def computed(self, index: int) -> Computed:
        """For an `s_get_pc_i64`."""
        if index not in self._computed:
            self._computed[index] = self._run(index, index + 1, self._landings)
        return self._computed[index]

    def link(self, call: int, observer: int, copy: Sgpr | None = None) -> Computed:
        """What becomes of a call's link, or of a `copy` of it, from the first instruction that reads it."""
        return self._run(call, observer, set(), copy)

    def jump(self, index: int) -> Jump | None:
        if index not in self._jumps:
            self._jumps[index] = self._find_jump(index)
        return self._jumps[index]

    @cached_property
    def _landings(self) -> set[int]:
        image = self._image
        short = np.flatnonzero(
            np.isin(np.frombuffer(image.kinds, np.uint8), (Kind.BRANCH, Kind.JUMP, Kind.CALL))
        )
        distances = image.code.branch_offset(short)
        targets = np.append(image.address_array[short] + 4 + 4 * distances, image.object.functions.addresses)
        return set((np.searchsorted(image.address_array, targets, "right") - 1).tolist())

    def _find_jump(self, index: int) -> Jump | None:
        image, kind = self._image, self._image.kinds[index]
        if kind == Kind.JUMP:
            return Jump(image.short_target(index), (index,), 0)
        if kind == Kind.ADD_PC:
            distance = image.instruction(index).operands[0]
            try:
                value = None if isinstance(distance, Sgpr) else self._wave.read_scalar(distance, 2)
            except Fault:
                value = None
            if value is not None and image.code.lengths[index] == 2 and value >> 31:
                value -= 1 << 32  # a signed operand extends a short literal with its sign
            return None if value is None else Jump((image.end_of(index) + value) % (1 << 64), (index,), 0)
        if kind == Kind.GET_PC:
            found = self.computed(index)
            if found.use == Use.TRANSFER and found.user == index + len(found.steps) + 1:
                is_call = image.kinds[found.user] == Kind.SWAP_PC
                link = self._pair(found.user) if is_call else None
                written = (found.written | found.pair.mask) & ~(link.mask if link else 0)
                return Jump(found.address, (index, *found.steps, found.user), written, link)
        if kind == Kind.CALL:
            callee = image.index_at(image.short_target(index))
            # A callee that only adds to the return address and goes there never comes back.
            if callee is not None and image.kinds[callee + 1] == Kind.SET_PC:
                found = self._run(index, callee, set())
                if found.use == Use.TRANSFER and found.steps == (callee,):
                    return Jump(found.address, (index, callee, callee + 1), found.written | found.pair.mask)
            return Jump(image.short_target(index), (index,), 0, self._pair(index))
        return None

    def _pair(self, index: int) -> Sgpr:
        pair = self._image.instruction(index).operands[0]
        return pair if isinstance(pair, Sgpr) else Sgpr(124)

    def _run(self, start: int, first: int, landings: set[int], copy: Sgpr | None = None) -> Computed:
        image, wave, pair = self._image, self._wave, copy or self._pair(start)
        wave.write_scalar(pair, image.end_of(start))
        known = pair.mask
        found = Computed(pair, image.end_of(start), (), Use.KEPT, first, 0)
        for index in range(first, len(image)):
            instruction, effect = decoded(image.words(index))
            kind, found = image.kinds[index], found._replace(user=index)
            if index in landings or index >= max(first, *found.prefetches[-1:], 0) + HORIZON:
                break
            if instruction.name == "s_prefetch_inst" and instruction["sbase"] == pair:
                found = found._replace(use=Use.READ, prefetches=(*found.prefetches, index))
                continue
            if found.prefetches and (effect.scalar_reads | effect.scalar_writes) & pair.mask:
                break
            if kind in (Kind.SET_PC, Kind.SWAP_PC) and instruction.operands[-1] == pair:
                return found._replace(use=Use.TRANSFER)
            if kind not in (Kind.PLAIN, Kind.GET_PC, Kind.PREFETCH):
                break
            reads, writes = effect.scalar_reads & pair.mask, effect.scalar_writes & pair.mask
            if reads and instruction.opcode.unit in (Unit.SMEM, Unit.VMEM):
                return found._replace(use=Use.READ)
            is_arithmetic = instruction.name.startswith(("s_add_", "s_sub_", "s_abs_", "s_mov_b32", "s_sext"))
            is_known = is_arithmetic and not effect.scalar_reads & ~known and self._execute(index)
            known = known | effect.scalar_writes if is_known else known & ~effect.scalar_writes
            if reads and writes and is_known:
                written = found.written | effect.scalar_writes
                found = found._replace(
                    address=wave.read_scalar(pair), steps=(*found.steps, index), written=written
                )
            elif reads or writes:
                return found._replace(use=Use.MIXED if reads else Use.KEPT)
        return found

    def _execute(self, index: int) -> bool:
        try:
            action_of(self._image.instruction(index))(self._wave)
        except Fault:
            return False
        return True
