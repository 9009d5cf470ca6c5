"""A kernel under construction: its text, its registers, its input, and what is known about each site.

Every operand is loaded fresh from values whose sums and products are exact, so a split WMMA must give the
same bits. Every result is appended to a log in the output array.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np

from hotswap.isa import Sgpr, Vgpr, banks, encode, op

LANES = 32
ROW_BYTES = 16 * LANES  # what one 128-bit access of a whole wave covers
ROWS = 16  # of each kind of value
LOG_ROWS = 2048
LDS_BYTES = 132 << 10  # holds the largest stride64 offset

INPUT_OFFSET, LOG_OFFSET, LDS_ADDRESS, SPARE = map(Vgpr, range(4))
IN_FLIGHT, INPUT, LOG, CALLEE, RETURN = (Sgpr(index, 2) for index in (0, 4, 6, 26, 30))
OUTER_COUNT, INNER_COUNT, DECISIONS, CHECKSUM = map(Sgpr, range(8, 12))
TENSOR_GROUPS = Sgpr(12, 4), Sgpr(16, 8)
SCALE = Sgpr(24, 2)
# The registers with no fixed use, vcc among them.
UNASSIGNED = [2, 3, 28, 29, *range(32, 108)]

VA_VDST, VM_VSRC = 0x0F9F, 0xFF83  # s_wait_alu until that counter is zero

VALUES = {
    # 0, 1, 1.5 and 2 as fp8, and 0, 0.5, 1 and 2 as bf8, with both signs.
    "factor": np.array([0x00, 0x38, 0x3C, 0x40, 0xB8, 0xBC, 0xC0], np.uint8),
    "f32": np.arange(-8, 9, dtype=np.float32),
    "f16": np.arange(-8, 9, dtype=np.float16),
    "scale": np.array([126, 127, 128], np.uint8),
    "bits": np.arange(256, dtype=np.uint8),
}


def input_array(seed):
    random = np.random.default_rng(seed)
    parts = [random.choice(values, ROWS * ROW_BYTES // values.itemsize) for values in VALUES.values()]
    return np.concatenate([part.view(np.uint32) for part in parts])


@dataclass
class Site:
    """An instruction of interest, and the code that it needs around it."""

    instruction: object
    results: list = field(default_factory=list)  # the VGPRs to log
    obstacles: set = field(default_factory=set)  # words of each reason for refusal that is true of it
    b0_slots: int = 0  # that B0 needs between it and a dependent VALU instruction
    is_repeatable: bool = True  # its inputs are still exact after it has run
    switches_banks: bool = False  # its replacement moves an operand to a role that may have another bank
    before: list = field(default_factory=list)  # scalar instructions that prepare for it
    emit: object = None  # emits it, where `Kernel.place` is not enough
    afterwards: object = None  # emits code that moves its other effects into `results`


class Kernel:
    def __init__(self, random):
        self.random = random
        # Under pressure the code names every VGPR, and either leaves it dead or reads it at the end.
        self.vgpr_pressure = random.choices(["none", "dead", "live"], [3, 1, 1])[0]
        self.vgprs = random.choice([256, 512, 1024, 1024]) if self.vgpr_pressure == "none" else 256
        self.enable = ["scale16"] * self.chance(0.3)
        self.is_expert = self.chance(0.5)
        self.is_awkward = self.chance(0.2)  # it may have sites that deserve a refusal
        self.pressure = random.choices(["low", "one pair", "full"], [5, 3, 2])[0]
        self.k128 = "fused" if self.chance(0.25) else "split"
        self.lines, self.functions = [], []
        self.sites = {}  # by label
        self.mode = 0  # None where it depends on the path
        self.taken = set(range(4))
        self._numbers = itertools.count()

    def chance(self, probability):
        return self.random.random() < probability

    def label(self):
        return f"label{next(self._numbers)}"

    def text(self, *lines):
        self.lines += lines

    def raw(self, instruction):
        self.text(".long " + ", ".join(map(str, encode(instruction))))

    def emit(self, *instructions):
        for instruction in instructions:
            self.select_banks(instruction)
            self.raw(instruction)

    def place(self, site, *, select_banks=True):
        if select_banks:
            self.select_banks(site.instruction)
        label = self.label()
        self.sites[label] = site
        self.text(f"{label}:")
        self.raw(site.instruction)

    def mode_for(self, instruction):
        """A mode that names the instruction's registers, with any bank for the roles that it lacks."""
        mask, value = banks(instruction)
        return self.any_mode() & ~mask | value

    def any_mode(self):
        return sum(self.random.randrange(self.vgprs // 256) << shift for shift in (0, 2, 4, 6))

    def select_banks(self, instruction):
        mask, value = banks(instruction)
        if mask and (self.mode is None or self.mode & mask != value):
            self.set_mode(self.mode_for(instruction))

    def set_mode(self, mode):
        if mode != self.mode:
            self.emit(op.s_wait_xcnt(0), op.s_set_vgpr_msb((self.mode or 0) << 8 | mode))
        self.mode = mode

    def expert_wait(self, counter):
        if self.is_expert:
            self.emit(op.s_wait_alu(counter))

    def claim(self, registers):
        wanted = set(range(registers.index, registers.index + registers.count))
        is_free = self.taken.isdisjoint(wanted) and max(wanted) < self.vgprs
        if is_free:
            self.taken |= wanted
        return is_free

    def allocate(self, count, *, limit=None):
        """Free VGPRs, often across the end of a bank."""
        limit = limit or self.vgprs
        while True:
            first = self.random.randrange(limit)
            if self.chance(0.3):
                first = (first | 255) - self.random.randrange(count)
            first -= first % min(count, 2)
            if first + count <= limit and self.claim(Vgpr(first, count)):
                return Vgpr(first, count)

    def loaded(self, count, kind, **options):
        return self.load(self.allocate(count, **options), kind)

    def load(self, registers, kind):
        for piece in _pieces(registers):
            row = list(VALUES).index(kind) * ROWS + self.random.randrange(ROWS)
            self.emit(
                op[f"global_load_b{32 * piece.count}"](piece, INPUT_OFFSET, INPUT, offset=row * ROW_BYTES)
            )
        return registers

    def settle(self):
        """Wait until any register may be read or written by any instruction."""
        self.emit(op.s_wait_loadcnt(0), op.s_wait_dscnt(0), op.s_wait_xcnt(0))
        self.expert_wait(VA_VDST & VM_VSRC)

    def log(self, tuples):
        self.settle()
        pieces = [piece for registers in tuples for piece in _pieces(registers)]
        for row, piece in enumerate(pieces):
            self.emit(op[f"global_store_b{32 * piece.count}"](LOG_OFFSET, piece, LOG, offset=row * ROW_BYTES))
        self.settle()
        self.emit(op.v_add_nc_u32(LOG_OFFSET, len(pieces) * ROW_BYTES, LOG_OFFSET))
        self.expert_wait(VA_VDST)

    def observe(self, registers):
        """Make the log depend on these SGPRs."""
        for part in range(registers.count):
            self.emit(
                op.s_mul_i32(CHECKSUM, CHECKSUM, 33), op.s_xor_b32(CHECKSUM, CHECKSUM, registers.part(part))
            )

    def keep_live(self, registers):
        """Under full pressure, a register is read before each write, so that it is never dead."""
        if self.pressure == "full":
            self.emit(*(op.s_cmp_eq_u32(registers.part(part), 0) for part in range(registers.count)))

    def assign(self, registers, *values):
        self.keep_live(registers)
        self.emit(*(op.s_mov_b32(registers.part(part), value) for part, value in enumerate(values)))

    def decide(self):
        """Set SCC from a bit of the input, which differs between the turns of a loop."""
        self.emit(
            op.s_mul_i32(DECISIONS, DECISIONS, 0x2C9277B5),
            op.s_add_co_u32(DECISIONS, DECISIONS, 1),
            op.s_bitcmp1_b32(DECISIONS, 29),
        )


def _pieces(registers):
    for offset in range(0, registers.count, 4):
        yield registers.part(offset, min(4, registers.count - offset))
