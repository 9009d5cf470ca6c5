"""Branches, calls, barriers, and the wave's modes and hardware registers."""

import re
from collections.abc import Callable

from hotswap.emulator.semantics.lookup import Action
from hotswap.emulator.wave import Fault, NotModelled, Wave, do_nothing, signed
from hotswap.isa import EXEC_LO, VCC_LO, Instruction, Literal, Sgpr
from hotswap.isa.hardware import HW_REG_WAVE_MODE

WORKGROUP_BARRIER, CLUSTER_BARRIER = -1, -3

_ADDRESS = (1 << 64) - 1
_MSG_DEALLOC_VGPRS = 3
_BANKS_SHIFT = 12  # MODE holds the bank mode too, with the destination's bank first
_BANKS = 0xFF << _BANKS_SHIFT

_CHANGES_NOTHING = re.compile(
    r"s_(nop|clause|delay_alu|wait_\w+|setprio(_inc_wg)?|wakeup|icache_inv|version"
    r"|(inc|dec)perflevel|ttracedata(_imm)?)"
)
_BRANCHES: dict[str, Callable[[Wave], object]] = {
    "s_branch": lambda wave: True,
    "s_cbranch_scc0": lambda wave: not wave.scc,
    "s_cbranch_scc1": lambda wave: wave.scc,
    "s_cbranch_vccz": lambda wave: not wave.sgprs[VCC_LO.index],
    "s_cbranch_vccnz": lambda wave: wave.sgprs[VCC_LO.index],
    "s_cbranch_execz": lambda wave: not wave.sgprs[EXEC_LO.index],
    "s_cbranch_execnz": lambda wave: wave.sgprs[EXEC_LO.index],
}


def prepare(instruction: Instruction) -> Action | None:
    name = instruction.name
    if _CHANGES_NOTHING.fullmatch(name):
        return do_nothing
    if name in _BRANCHES:
        return _branch(_BRANCHES[name], _distance(instruction))
    if name == "s_sendmsg" and instruction.immediate("simm16") == _MSG_DEALLOC_VGPRS:
        return do_nothing
    handler = _HANDLERS.get(name)
    return (lambda wave: handler(instruction, wave)) if handler else None


def _distance(instruction: Instruction) -> int:
    return 4 * signed(instruction.immediate("simm16"), 16)


def _branch(is_taken: Callable[[Wave], object], distance: int) -> Action:
    def run(wave: Wave) -> None:
        if is_taken(wave):
            wave.pc += distance

    return run


def _call(instruction: Instruction, wave: Wave) -> None:
    wave.write_scalar(instruction["sdst"], wave.pc)
    wave.pc += _distance(instruction)


def _get_pc(instruction: Instruction, wave: Wave) -> None:
    wave.write_scalar(instruction["sdst"], wave.pc)


def _set_pc(instruction: Instruction, wave: Wave) -> None:
    target = wave.read_scalar(instruction["src0"], 2)
    if "sdst" in instruction:
        wave.write_scalar(instruction["sdst"], wave.pc)
    wave.pc = target


def _add_pc(instruction: Instruction, wave: Wave) -> None:
    source = instruction["src0"]
    bits = 32 * source.words if isinstance(source, Literal) else 64
    wave.pc = wave.pc + signed(wave.read_scalar(source, 2), bits) & _ADDRESS


def _end(instruction: Instruction, wave: Wave) -> None:
    wave.ended = True


def _sleep(instruction: Instruction, wave: Wave) -> None:
    wave.sleep()


def _trap(instruction: Instruction, wave: Wave) -> None:
    raise Fault("the kernel trapped")


def _run_into_padding(instruction: Instruction, wave: Wave) -> None:
    raise Fault("the wave ran into padding")


def _is_workgroup_barrier(number: int) -> bool:
    """The other known barrier is the cluster's, which has no effect outside a cluster."""
    if number not in (WORKGROUP_BARRIER, CLUSTER_BARRIER):
        raise NotModelled(f"the emulator does not model barrier {number}")
    return number == WORKGROUP_BARRIER


def _signal(instruction: Instruction, wave: Wave) -> None:
    source = instruction["src0"]
    value = wave.read_scalar(source)
    number = value & 0x1F if isinstance(source, Sgpr) else signed(value)
    is_first = wave.signal_barrier() if _is_workgroup_barrier(number) else wave.signal_cluster()
    if instruction.name.endswith("isfirst"):
        wave.scc = is_first


def _wait(instruction: Instruction, wave: Wave) -> None:
    if _is_workgroup_barrier(signed(instruction.immediate("simm16"), 16)):
        wave.wait_at_barrier()
    else:
        wave.wait_for_cluster()


def _set_banks(instruction: Instruction, wave: Wave) -> None:
    wave.bank_mode = instruction.immediate("simm16") & 0xFF


def _set_float_mode(instruction: Instruction, wave: Wave) -> None:
    shift = 0 if instruction.name == "s_round_mode" else 4
    kept = wave.hardware_registers[HW_REG_WAVE_MODE] & ~(0xF << shift)
    wave.hardware_registers[HW_REG_WAVE_MODE] = kept | (instruction.immediate("simm16") & 0xF) << shift


def _field(instruction: Instruction) -> tuple[int, int, int]:
    """The register, shift and mask that a `hwreg` operand names."""
    hwreg = instruction.immediate("simm16")
    shift = hwreg >> 6 & 0x1F
    return hwreg & 0x3F, shift, (2 << (hwreg >> 11)) - 1 << shift & 0xFFFFFFFF


def _hardware_register(wave: Wave, register: int) -> int:
    if register not in wave.hardware_registers:
        raise NotModelled(f"the emulator does not model hardware register {register}")
    value = wave.hardware_registers[register]
    if register != HW_REG_WAVE_MODE:
        return value
    return value & ~_BANKS | (wave.bank_mode << 2 & 0xFF | wave.bank_mode >> 6) << _BANKS_SHIFT


def _get_register(instruction: Instruction, wave: Wave) -> None:
    register, shift, mask = _field(instruction)
    wave.write_scalar(instruction["sdst"], (_hardware_register(wave, register) & mask) >> shift)


def _set_register(instruction: Instruction, wave: Wave) -> None:
    register, shift, mask = _field(instruction)
    source = wave.read_scalar(instruction.operands[1])
    value = _hardware_register(wave, register) & ~mask | source << shift & mask
    if register == HW_REG_WAVE_MODE:
        # A hardware bug: a literal overwrites the banks whatever field the instruction names.
        banks = (source if "imm" in instruction else value) >> _BANKS_SHIFT & 0xFF
        wave.bank_mode = banks >> 2 | banks << 6 & 0xFF
        value &= ~_BANKS
    wave.hardware_registers[register] = value


_HANDLERS: dict[str, Callable[[Instruction, Wave], None]] = {
    "s_call_i64": _call,
    "s_get_pc_i64": _get_pc,
    "s_set_pc_i64": _set_pc,
    "s_swap_pc_i64": _set_pc,
    "s_add_pc_i64": _add_pc,
    "s_endpgm": _end,
    "s_sleep": _sleep,
    "s_sleep_var": _sleep,
    "s_monitor_sleep": _sleep,
    "s_trap": _trap,
    "s_code_end": _run_into_padding,
    "s_barrier_signal": _signal,
    "s_barrier_signal_isfirst": _signal,
    "s_barrier_wait": _wait,
    "s_set_vgpr_msb": _set_banks,
    "s_round_mode": _set_float_mode,
    "s_denorm_mode": _set_float_mode,
    "s_getreg_b32": _get_register,
    "s_setreg_b32": _set_register,
    "s_setreg_imm32_b32": _set_register,
}
