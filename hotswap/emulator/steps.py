"""Instructions as the launcher runs them: each is decoded and classified once."""

import re
from functools import lru_cache, reduce
from operator import or_

from hotswap.elf import CodeObject
from hotswap.emulator.memory import Region
from hotswap.emulator.semantics.lookup import Action, unguarded_action_of
from hotswap.emulator.semantics.memory.access import TH_ATOMIC_RETURN
from hotswap.emulator.wave import Fault, NotModelled, Wave
from hotswap.isa import Format, Instruction, Unit, Vgpr, decode, effects, encode, slots_after
from hotswap.isa.hardware import HW_REG_WAVE_MODE, VGPR_COUNT
from hotswap.isa.hazards import NEEDS_FOLLOWER, NEIGHBOURS
from hotswap.isa.operands import SGPR_SELECTORS
from hotswap.isa.timing import TAKES_NO_SURE_TIME, matrix_cycles

_LONGEST_INSTRUCTION = 20
_KEPT_STEPS = 1 << 13
_COUNTER_WAIT = re.compile(r"s_wait_(\w+cnt)")
_STARTS_HAZARD = (NEEDS_FOLLOWER | NEIGHBOURS[0].producers | NEIGHBOURS[1].producers).tobytes()
COUNTERS = ("loadcnt", "storecnt", "dscnt", "kmcnt", "asynccnt", "tensorcnt")

_LOWER, _UPPER = 1 << SGPR_SELECTORS, 1 << SGPR_SELECTORS + VGPR_COUNT
VECTORS = -_LOWER


class Step:
    """`reads` and `writes` are sets of registers: scalars, then lower and upper halves of VGPRs."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction, self.name, self.unit = instruction, instruction.opcode.base, instruction.opcode.unit
        self.size = 4 * len(encode(instruction))
        self.effects = used = effects(instruction)
        vector_reads, vector_writes = _vector_halves(instruction)
        self.reads, self.writes = used.scalar_reads | vector_reads, used.scalar_writes | vector_writes
        self.touches = self.reads | self.writes
        self.has_vectors = bool(vector_reads | vector_writes)
        # What a memory instruction may read after its issue. AMD's kernels overwrite this one's data at once.
        is_prompt = self.name == "ds_store_b128"
        self.late_reads = instruction.vgpr("addr").mask * (_LOWER | _UPPER) if is_prompt else vector_reads
        self.vgprs_needed = (used.vector_reads | used.vector_writes).bit_length()
        self.is_matrix = self.unit is Unit.MATRIX
        self.is_valu = self.is_matrix or self.unit is Unit.VALU
        self.is_memory = self.unit in (Unit.DS, Unit.VMEM)
        is_setreg = self.name.startswith("s_setreg")
        self.writes_mode = is_setreg and instruction.immediate("simm16") & 0x3F == HW_REG_WAVE_MODE
        self.is_prefetch = "prefetch" in self.name
        self.starts_hazard = _STARTS_HAZARD[instruction.opcode.id]
        self.takes_a_cycle = not self.name.startswith(("s_wait_", "s_delay_alu", "s_clause"))
        self.takes_sure_time = not TAKES_NO_SURE_TIME[instruction.opcode.id]
        steppings = ("a0", "b0") if self.is_matrix else ()
        self.matrix_cycles = {stepping: matrix_cycles(instruction, stepping) for stepping in steppings}
        self.slots_after = slots_after(instruction) if self.is_matrix else None
        self.factors = _factors(instruction) if self.is_matrix else 0
        # A scale prefix counts as an instruction of its own.
        self.va_vdst_count = 2 if instruction.opcode.format is Format.VOP3PX2 else 1
        self.counters = self._counters()
        self.waits = self._waits()
        self.is_operation = self.is_memory or bool(self.counters)
        self.action: Action = self._bind_and_run

    def _bind_and_run(self, wave: Wave) -> None:
        """Binding waits for the first run, so that a check's fault comes before "not modelled"."""
        self.action = unguarded_action_of(self.instruction)
        self.action(wave)

    def _counters(self) -> tuple[str, ...]:
        """Those that count the instruction while it is in flight, apart from the two for copies."""
        name, format = self.name, self.instruction.opcode.format
        if self.unit is Unit.SMEM:
            return ("kmcnt",) if self.writes else ()
        if self.unit is Unit.DS:
            return () if name == "ds_nop" or "_async_" in name else ("dscnt",)
        if self.unit is not Unit.VMEM or format is Format.TENSOR or "_async_" in name or self.is_prefetch:
            return ()
        counter = "loadcnt" if self.writes or name == "global_inv" else "storecnt"
        return (counter, "dscnt") if format is Format.FLAT else (counter,)

    def _waits(self) -> dict[str, int]:
        """How many operations may stay in flight, by counter."""
        if self.name in ("s_wait_idle", "s_endpgm"):
            return dict.fromkeys((*COUNTERS, "va_vdst", "vm_vsrc"), 0)
        if self.name == "s_wait_alu":
            fields = self.instruction.immediate("simm16")
            limits = {"va_vdst": (fields >> 12, 15), "vm_vsrc": (fields >> 2 & 7, 7)}
            return {counter: limit for counter, (limit, no_wait) in limits.items() if limit != no_wait}
        if not (match := _COUNTER_WAIT.fullmatch(self.name)):
            return {}
        fields = self.instruction.immediate("simm16")
        first, _, second = match[1].partition("_")
        return {first: fields >> 8 & 0x3F, second: fields & 0x3F} if second else {first: fields}


class Steps(dict[tuple[int, int], Step]):
    """By PC and bank mode."""

    def __init__(self, code_object: CodeObject, image: Region) -> None:
        self._sections, self._image = code_object.code_sections, image

    def __missing__(self, key: tuple[int, int]) -> Step:
        address, bank_mode = key[0] - self._image.base, key[1]
        end = next((section.end for section in self._sections if section.address <= address < section.end), 0)
        if address < 0 or address % 4 or address + 4 > end:
            raise Fault(f"the next instruction would be at {address:#x}, where there is no code")
        words = self._image.data[address : min(address + _LONGEST_INSTRUCTION, end & ~3)].view("<u4").tolist()
        step = _decoded_step(tuple(words), bank_mode)
        if step is None:
            raise NotModelled(f"the next word, {words[0]:#010x} at {address:#x}, is not a known instruction")
        self[key] = step
        return step


# A step depends on its instruction alone, so equal instructions share one, even between launches.
_shared_step = lru_cache(maxsize=_KEPT_STEPS)(Step)


@lru_cache(maxsize=_KEPT_STEPS)
def _decoded_step(words: tuple[int, ...], bank_mode: int) -> Step | None:
    instruction = decode(words, bank_mode)
    return None if instruction.opcode.unit is Unit.UNKNOWN else _shared_step(instruction)


def first_register(registers: int) -> str:
    """The name of the lowest register in a set."""
    number = (registers & -registers).bit_length() - 1
    return f"s{number}" if number < SGPR_SELECTORS else f"v{(number - SGPR_SELECTORS) % VGPR_COUNT}"


def _factors(instruction: Instruction) -> int:
    """The VGPRs of a matrix instruction's A, B and sparse index. LLVM keeps no distance for C or a scale."""
    names = ("src0", "src1", "src2") if instruction.name.startswith("v_swmmac") else ("src0", "src1")
    return reduce(or_, (instruction.vgpr(name).mask for name in names))


def _vector_halves(instruction: Instruction) -> tuple[int, int]:
    """What is read and what is written. Compilers wait for each half of a register by itself."""
    name, halves = instruction.name, instruction.halves
    if instruction.opcode.unit in (Unit.DS, Unit.VMEM) and re.search("d16|store_b(8|16)", name):
        halves = dict.fromkeys(("vdst", "vdata", "data0"), "_hi" in name)
    returns_nothing = "buffer_atomic" in name and not instruction.modifier("th") & TH_ATOMIC_RETURN
    reads = writes = 0
    for spec, operand in zip(instruction.opcode.operands, instruction.operands, strict=True):
        if isinstance(operand, Vgpr):
            is_half = spec.name in halves
            registers = operand.mask * ((_LOWER, _UPPER)[halves[spec.name]] if is_half else _LOWER | _UPPER)
            if spec.written and not returns_nothing:
                writes |= registers
            if spec.read and not (is_half and spec.written):
                reads |= registers
    return reads, writes
