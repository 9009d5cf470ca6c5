"""The names that LLVM's syntax gives to special registers, immediates and modifier values."""

SCALAR_NAMES = {
    (106, 1): "vcc_lo",
    (107, 1): "vcc_hi",
    (106, 2): "vcc",
    (125, 1): "m0",
    (126, 1): "exec_lo",
    (127, 1): "exec_hi",
    (126, 2): "exec",
}
SPECIAL_SOURCES = {
    230: "src_flat_scratch_base_lo",
    231: "src_flat_scratch_base_hi",
    235: "src_shared_base",
    236: "src_shared_limit",
    237: "src_private_base",
    238: "src_private_limit",
    239: "src_pops_exiting_wave_id",
    251: "src_vccz",
    252: "src_execz",
    253: "src_scc",
}


def _inline_floats(half: int, exponent_step: int, sign: int, inverse_two_pi: int) -> list[int]:
    return [*(half + power * exponent_step | bit for power in range(4) for bit in (0, sign)), inverse_two_pi]


# The bits of selectors 240..248: 0.5, 1, 2 and 4, each with its negation, and 1 / (2 * pi).
FLOAT_BITS = {
    "f16": _inline_floats(0x3800, 1 << 10, 1 << 15, 0x3118),
    "bf16": _inline_floats(0x3F00, 1 << 7, 1 << 15, 0x3E22),
    "f32": _inline_floats(0x3F00 << 16, 1 << 23, 1 << 31, 0x3E22F983),
    "f64": _inline_floats(0x3FE0 << 48, 1 << 52, 1 << 63, 0x3FC45F306DC9C882),
}


def _names(prefix: str, words: str) -> list[str]:
    return [prefix + word for word in words.split()]


ENUMERATIONS = {
    "scope": _names("SCOPE_", "CU SE DEV SYS"),
    **dict.fromkeys(("matrix_a_fmt", "matrix_b_fmt"), _names("MATRIX_FMT_", "FP8 BF8 FP6 BF6 FP4")),
    **dict.fromkeys(("matrix_a_scale", "matrix_b_scale"), _names("MATRIX_SCALE_", "ROW0 ROW1")),
    **dict.fromkeys(
        ("matrix_a_scale_fmt", "matrix_b_scale_fmt"), _names("MATRIX_SCALE_FMT_", "E8 E5M3 E4M3")
    ),
}

_HARDWARE_REGISTERS = {
    1: "WAVE_MODE",
    2: "WAVE_STATUS",
    4: "WAVE_STATE_PRIV",
    5: "WAVE_GPR_ALLOC",
    6: "WAVE_LDS_ALLOC",
    7: "IB_STS",
    10: "PERF_SNAPSHOT_DATA",
    11: "PERF_SNAPSHOT_PC_LO",
    12: "PERF_SNAPSHOT_PC_HI",
    15: "PERF_SNAPSHOT_DATA1",
    16: "PERF_SNAPSHOT_DATA2",
    17: "WAVE_EXCP_FLAG_PRIV",
    18: "WAVE_EXCP_FLAG_USER",
    19: "WAVE_TRAP_CTRL",
    20: "WAVE_SCRATCH_BASE_LO",
    21: "WAVE_SCRATCH_BASE_HI",
    23: "WAVE_HW_ID1",
    24: "WAVE_HW_ID2",
    26: "WAVE_SCHED_MODE",
    28: "IB_STS2",
    29: "SHADER_CYCLES_LO",
    30: "SHADER_CYCLES_HI",
    31: "WAVE_DVGPR_ALLOC_LO",
    32: "WAVE_DVGPR_ALLOC_HI",
    33: "XNACK_STATE_PRIV",
    34: "XNACK_MASK",
}
_MESSAGES = {
    1: "INTERRUPT",
    2: "HS_TESSFACTOR",
    3: "DEALLOC_VGPRS",
    9: "GS_ALLOC_REQ",
    10: "SAVEWAVE_HAS_TDM",
    128: "RTN_GET_DOORBELL",
    129: "RTN_GET_DDID",
    130: "RTN_GET_TMA",
    131: "RTN_GET_REALTIME",
    132: "RTN_SAVE_WAVE",
    133: "RTN_GET_TBA",
    134: "RTN_GET_TBA_TO_PC",
    135: "RTN_GET_SE_AID_ID",
    136: "RTN_GET_CLUSTER_BARRIER_STATE",
}
# Name, shift and mask. A counter at its maximum is not waited for.
_DEPENDENCY_COUNTERS = (
    ("hold_cnt", 7, 1),
    ("sa_sdst", 0, 1),
    ("va_vdst", 12, 15),
    ("va_sdst", 9, 7),
    ("va_ssrc", 8, 1),
    ("va_vcc", 1, 1),
    ("vm_vsrc", 2, 7),
)
_DELAY_CAUSES = [
    "NO_DEP",
    *_names("VALU_DEP_", "1 2 3 4"),
    *_names("TRANS32_DEP_", "1 2 3"),
    "FMA_ACCUM_CYCLE_1",
    *_names("SALU_CYCLE_", "1 2 3"),
]
_DELAY_SKIPS = ["SAME", "NEXT", *_names("SKIP_", "1 2 3 4")]
_DPP_SHIFTS = {0x10: "row_shl", 0x11: "row_shr", 0x12: "row_ror", 0x15: "row_share", 0x16: "row_xmask"}


def immediate(name: str, value: int) -> str:
    """The immediate operand of the instruction `name`."""
    if name.startswith(("s_getreg", "s_setreg")):
        return _hardware_register(value)
    if name.startswith("s_sendmsg"):
        if value & 0xFF in _MESSAGES:
            return f"sendmsg(MSG_{_MESSAGES[value & 0xFF]})"
        return f"sendmsg({value}, 0, 0)" if value < 256 else str(value)
    if name == "s_wait_alu":
        return _dependency_counters(value)
    if name == "s_delay_alu":
        return _delay(value)
    if name == "s_version":
        return _version(value)
    if name == "s_endpgm":
        return str(value or "")
    if name.startswith(("s_branch", "s_cbranch", "s_call")):
        return str(value)
    always_hexadecimal = (
        name.startswith(("s_wait_", "s_clause", "s_round_mode", "s_ttracedata")) or "k_" in name
    )
    return f"{value:#x}" if always_hexadecimal or value > 64 else str(value)


def _hardware_register(value: int) -> str:
    number, offset, size = value & 63, value >> 6 & 31, (value >> 11) + 1
    name = f"HW_REG_{_HARDWARE_REGISTERS[number]}" if number in _HARDWARE_REGISTERS else number
    return f"hwreg({name})" if (offset, size) == (0, 32) else f"hwreg({name}, {offset}, {size})"


def _version(value: int) -> str:
    if value & 0x1F00:
        return f"{value:#x}"
    flags = [
        f"UC_VERSION_{name}_BIT" for bit, name in enumerate(("W64", "W32", "MDP"), 13) if value >> bit & 1
    ]
    generation = {0: "GFX7", 4: "GFX10", 6: "GFX11", 9: "GFX12"}.get(value & 0xFF)
    text = f"UC_VERSION_{generation}" if generation else str(value & 0xFF)
    for count, flag in enumerate(flags):
        text = f"({text})|{flag}" if count else f"{text}|{flag}"
    return text


def _dependency_counters(value: int) -> str:
    if value & 0x60:
        return f"{value:#x}"
    counters = [(name, value >> shift & mask, mask) for name, shift, mask in _DEPENDENCY_COUNTERS]
    waited = [counter for counter in counters if counter[1] != counter[2]]
    return " ".join(f"depctr_{name}({count})" for name, count, _ in waited or counters)


def _delay(value: int) -> str:
    fields = (
        ("instid0", value & 15, _DELAY_CAUSES),
        ("instskip", value >> 4 & 7, _DELAY_SKIPS),
        ("instid1", value >> 7 & 15, _DELAY_CAUSES),
    )
    if any(number >= len(names) for _, number, names in fields):
        return f"{value:#x}"
    return " | ".join(f"{field}({names[number]})" for field, number, names in fields if number) or "0"


def temporal_hint(name: str, value: int, scope: int) -> str:
    if "_atomic_" in name:
        if value & 4:
            return (
                f"TH_ATOMIC_CASCADE_{'NT' if value & 2 else 'RT'}" if scope >= 2 else f"TH_ATOMIC_{value:#x}"
            )
        return "TH_ATOMIC_" + ("RETURN", "NT", "NT_RETURN")[value - 1]
    store = "store" in name or name == "tensor_save"
    if value == 7 and not store:
        return f"{value:#x}"
    third = "BYPASS" if scope == 3 else "WB" if store else "LU"
    hints = ("NT", "HT", third, "NT_RT", "RT_NT", "NT_HT", "NT_WB")
    return f"TH_{'STORE' if store else 'LOAD'}_{hints[value - 1]}"


def dpp_control(value: int) -> str:
    if value < 0x100:
        return f"quad_perm:[{','.join(str(value >> 2 * lane & 3) for lane in range(4))}]"
    if value in (0x140, 0x141):
        return "row_mirror" if value == 0x140 else "row_half_mirror"
    if value >> 4 in _DPP_SHIFTS and (value & 15 or value >= 0x150):
        return f"{_DPP_SHIFTS[value >> 4]}:{value & 15}"
    return f"dpp_ctrl:{value:#x}"


def swizzle(value: int) -> str:
    if value >= 0xE000:
        return f"swizzle(FFT,{value & 31})"
    if value >= 0xC000:
        return f"swizzle(ROTATE,{value >> 10 & 1},{value >> 5 & 31})"
    if value >> 8 == 0x80:
        return f"swizzle(QUAD_PERM,{','.join(str(value >> 2 * lane & 3) for lane in range(4))})"
    if value >= 0x8000:
        return str(value)
    kept, forced, flipped = value & 31, value >> 5 & 31, value >> 10 & 31
    if kept == 31 and not forced and flipped.bit_count() == 1:
        return f"swizzle(SWAP,{flipped})"
    if kept == 31 and not forced and flipped and (flipped + 1).bit_count() == 1:
        return f"swizzle(REVERSE,{flipped + 1})"
    group = 32 - kept
    if group > 1 and group.bit_count() == 1 and forced < group and not flipped:
        return f"swizzle(BROADCAST,{group},{forced})"
    from_zero, from_one = forced ^ flipped, (kept | forced) ^ flipped
    letters = ("0pi1"[(from_zero >> bit & 1) * 2 + (from_one >> bit & 1)] for bit in range(4, -1, -1))
    return f'swizzle(BITMASK_PERM,"{"".join(letters)}")'
