"""Seeded kernels that run on B0: groups of sites, inside loops, branches and calls."""

import random
from typing import NamedTuple

from properties import kernel as fixed
from properties.kernel import CHECKSUM, IN_FLIGHT, SPARE, Kernel
from properties.sites import MAKERS

import support
from hotswap.isa import EXEC_LO, Sgpr, Vgpr, banks, op

BRANCH_REACH = 0x8000  # in words
DESTINATION_BANK = 0xC0
# A second kernel, which decides how far away the bodies of trampolines land.
FILLERS = {
    "near": [],
    # Its own bodies overflow the gap after the code, so all go beyond a large .bss.
    "bss": [".rept 140", "v_wmma_f32_32x16x128_f4 v[0:15], v[16:31], v[32:39], 0", ".endr"],
    "long": [f".rept {BRANCH_REACH // 3}", "v_mov_b64 v[0:1], 0x123456789abcdef", ".endr"],
}


class Case(NamedTuple):
    source: str
    options: dict  # for `support.build`
    choices: dict  # for `hotswap.rewrite`
    obstacles: dict  # by label, words of each reason for refusal that is true there
    has_no_far_jump: bool  # its code is beyond the reach of s_branch, and every SGPR is live throughout

    def build(self):
        return support.build(self.source, **self.options)

    def is_true(self, refusal):
        if refusal.rule == "placement":
            return self.has_no_far_jump and "a chain of branches" in refusal.reason
        addresses = support.addresses(self.source, **self.options)
        return any(
            addresses[label] == refusal.address and words in refusal.reason
            for label, obstacles in self.obstacles.items()
            for words in obstacles
        )


def generate(seed):
    kernel = Kernel(random.Random(seed))
    pinned, bystanders = _prologue(kernel)
    for _ in range(kernel.random.randint(1, 3)):
        kernel.random.choice([_group, _group, _loop, _branch, _call])(kernel)
    _epilogue(kernel, pinned, bystanders)

    distance = kernel.random.choices(list(FILLERS), [4, 3, 3])[0]
    filler = [".kernel filler", *FILLERS[distance], "s_endpgm"]
    options = {
        "vgprs": kernel.vgprs,
        "sgprs": 34 if kernel.pressure == "low" else 108,
        "lds": fixed.LDS_BYTES,
        "args": ("pointer", "pointer"),
        "bss": 8 * BRANCH_REACH * (distance == "bss"),
    }
    return Case(
        "\n".join([*kernel.lines, *kernel.functions, *filler]),
        options,
        {"k128": kernel.k128, "enable": kernel.enable},
        {label: site.obstacles for label, site in kernel.sites.items()},
        distance != "near" and kernel.pressure == "full",
    )


def _prologue(kernel):
    """Returns SGPRs and VGPRs that hold a value until the end."""
    # A pair that is written here and never read is free only to an analysis of liveness.
    written = pinned = fixed.UNASSIGNED[: 4 if kernel.pressure == "low" else None]
    if kernel.pressure == "one pair":
        free = kernel.random.choice([index for index in pinned[::2] if index != 102])
        pinned = [index for index in pinned if index & ~1 != free]
    kernel.emit(op.s_load_b128(Sgpr(fixed.INPUT.index, 4), Sgpr(0, 2), 0), op.s_wait_kmcnt(0))
    kernel.emit(op.s_load_b32(fixed.DECISIONS, fixed.INPUT, 0), op.s_wait_kmcnt(0))
    for index in [8, 9, *range(11, 24), 26, 27, 30, 31, *written]:
        kernel.emit(op.s_mov_b32(Sgpr(index), kernel.random.randrange(64)))
    kernel.emit(
        op.s_mov_b32(fixed.SCALE.part(0), 0x7F807E7F),
        op.s_mov_b32(fixed.SCALE.part(1), 0x807F7F7E),
        op.v_lshlrev_b32(fixed.LDS_ADDRESS, 3, Vgpr(0)),
        op.v_lshlrev_b32(fixed.LOG_OFFSET, 4, Vgpr(0)),
        op.v_lshlrev_b32(fixed.INPUT_OFFSET, 4, Vgpr(0)),
        op.v_mov_b32(SPARE, 0),
    )
    if kernel.vgpr_pressure != "none":
        kernel.emit(*(op.v_mov_b64(Vgpr(index, 2), index % 64) for index in range(4, kernel.vgprs, 2)))
    if kernel.is_expert:
        kernel.emit(op.s_setreg_imm32_b32(26 | 1 << 11, 2))  # SCHED_MODE
    kernel.settle()
    return pinned, [kernel.loaded(4, "bits") for _ in range(2)]


def _epilogue(kernel, pinned, bystanders):
    kernel.settle()
    for index in pinned:
        kernel.emit(op.s_lshl1_add_u32(CHECKSUM, CHECKSUM, Sgpr(index)))
        if index % 16 == 0:
            kernel.emit(op.v_writelane_b32(SPARE, CHECKSUM, index // 16))
    kernel.emit(op.v_writelane_b32(SPARE, CHECKSUM, 31))
    kernel.log([SPARE, *bystanders])
    if kernel.vgpr_pressure == "live":
        kernel.log([Vgpr(4, kernel.vgprs - 4)])
    kernel.keep_live(Sgpr(0, 32))
    kernel.text("s_endpgm")


def _loop(kernel, body=None, counter=fixed.OUTER_COUNT):
    top, mode = kernel.label(), kernel.any_mode()
    kernel.assign(counter, kernel.random.randint(2, 3))
    kernel.set_mode(mode)
    kernel.text(f"{top}:")
    (body or kernel.random.choice([_group, _branch, _call]))(kernel)
    kernel.set_mode(mode)
    kernel.emit(op.s_sub_co_u32(counter, counter, 1), op.s_cmp_lg_u32(counter, 0))
    kernel.text(f"s_cbranch_scc1 {top}")


def _branch(kernel, first=None, second=None):
    other, join, mode = kernel.label(), kernel.label(), kernel.mode
    kernel.decide()
    kernel.text(f"s_cbranch_scc1 {other}")
    (first or _group)(kernel)
    kernel.text(f"s_branch {join}", f"{other}:")
    first_mode, kernel.mode = kernel.mode, mode
    (second or _group)(kernel)
    kernel.text(f"{join}:")
    kernel.mode = first_mode if first_mode == kernel.mode else None


def _call(kernel):
    name, here = kernel.label(), kernel.label()
    kernel.set_mode(0)
    kernel.keep_live(fixed.RETURN)
    if kernel.chance(0.5):
        kernel.text(f"s_call_i64 s[30:31], {name}")
    else:
        kernel.keep_live(fixed.CALLEE)
        kernel.text("s_get_pc_i64 s[26:27]", f"{here}: s_add_nc_u64 s[26:27], s[26:27], {{{name} - {here}}}")
        kernel.text("s_swap_pc_i64 s[30:31], s[26:27]")
    caller, kernel.lines = kernel.lines, [f".function {name}"]
    _group(kernel)
    kernel.set_mode(0)
    kernel.text("s_set_pc_i64 s[30:31]")
    kernel.functions += kernel.lines
    kernel.lines = caller


def _group(kernel):
    """Independent sites with nothing much between them, then something that depends on the last."""
    taken = set(kernel.taken)
    makers = kernel.random.choices(list(MAKERS), MAKERS.values(), k=kernel.random.randint(1, 3))
    sites = [make(kernel) for make in makers]
    twins = [_twin(kernel, site) for site in sites]
    kernel.settle()

    def run(kernel):
        for site, twin in zip(sites, twins, strict=True):
            _run(kernel, site, twin)

    is_loading, holds_scc = kernel.chance(0.4), kernel.chance(0.5)
    if is_loading:
        kernel.keep_live(IN_FLIGHT)
        kernel.emit(op.s_load_b64(IN_FLIGHT, fixed.INPUT, 8 * kernel.random.randrange(64)))
    if holds_scc:
        kernel.decide()
    if all(site.is_repeatable for site in sites) and kernel.chance(0.4):
        _loop(kernel, run, fixed.INNER_COUNT)
    else:
        run(kernel)
    if holds_scc:
        kernel.emit(op.s_add_co_ci_u32(CHECKSUM, CHECKSUM, CHECKSUM))
    dependents = _dependent(kernel, sites[-1]) if sites[-1].results and kernel.chance(0.7) else []
    if is_loading:
        kernel.emit(op.s_wait_kmcnt(0))
        if kernel.chance(0.5):
            kernel.observe(IN_FLIGHT)

    kernel.emit(*[op.v_nop()] * (1 + max(site.b0_slots for site in sites)))
    for site in sites:
        if site.afterwards:
            site.afterwards()
    kernel.log([*(result for site in sites for result in site.results), *filter(None, twins), *dependents])
    kernel.taken = taken


def _twin(kernel, site):
    """Sometimes, the destination in another bank, to be written instead on one of two paths."""
    if "vdst" not in site.instruction or not kernel.chance(0.3 if kernel.is_awkward else 0.03):
        return None
    destination = site.instruction["vdst"]
    twin = Vgpr(destination.index ^ 256, destination.count)
    return kernel.load(twin, "f32") if kernel.claim(twin) else None


def _run(kernel, site, twin):
    if site.emit:
        return site.emit()
    kernel.emit(*site.before)
    is_partial = site.instruction.name.startswith(("ds_", "v_cvt", "v_add")) and kernel.chance(0.5)
    if is_partial:
        kernel.emit(op.s_mov_b32(EXEC_LO, kernel.random.choice([0, 1, kernel.random.getrandbits(32)])))
    if twin or kernel.chance(0.1):
        _join_modes(kernel, site, twin)
    else:
        kernel.select_banks(site.instruction)
    # Between two branches, a site has no neighbour that could move out to make room for a jump.
    is_hemmed_in = kernel.chance(0.3)
    if is_hemmed_in:
        _idle_branch(kernel)
    kernel.place(site, select_banks=False)
    if is_hemmed_in:
        _idle_branch(kernel)
    if is_partial:
        kernel.emit(op.s_mov_b32(EXEC_LO, -1))


def _join_modes(kernel, site, twin):
    """Two paths meet in modes that differ in the roles that the site lacks, or in its destination."""
    first, second = (kernel.mode_for(site.instruction) for _ in range(2))
    if twin:
        second = second & ~DESTINATION_BANK | twin.index >> 8 << 6
    _branch(kernel, lambda kernel: kernel.set_mode(first), lambda kernel: kernel.set_mode(second))
    used, _ = banks(site.instruction)
    tuples = [operand for operand in site.instruction.operands if isinstance(operand, Vgpr)]
    crosses_banks = any(registers.index % 256 + registers.count > 256 for registers in tuples)
    # Switching back needs the whole mode, even the banks of roles that the site lacks.
    needs_mode = (first ^ second) & used or crosses_banks or site.switches_banks
    if first != second and needs_mode:
        site.obstacles.add("bank mode, which is not known")


def _idle_branch(kernel):
    label = kernel.label()
    kernel.text(f"s_cbranch_scc1 {label}", f"{label}:")


def _dependent(kernel, site):
    """Use the site's registers as early as B0 allows. Returns what else there is to log."""
    instruction, copy = site.instruction, kernel.allocate(8)

    def one_of(registers):
        return registers.part(kernel.random.randrange(registers.count))

    if instruction.name.startswith("ds_") and "vdst" in instruction:
        # This wait counts on the site being one operation.
        kernel.emit(op.ds_load_b32(copy.part(1), fixed.LDS_ADDRESS), op.s_wait_dscnt(1))
        kernel.emit(op.v_mov_b32(copy.part(0), one_of(instruction["vdst"])))
        return [copy.part(0)]
    if not site.b0_slots:
        return []
    for _ in range(site.b0_slots):
        kernel.emit(kernel.random.choice([op.v_nop(), op.v_mov_b32(copy.part(1), 0)]))
        if kernel.chance(0.15):
            _idle_branch(kernel)
    d, a, b = instruction.operands[:3]
    if d.count >= 8 and kernel.chance(0.25):
        kernel.emit(op.v_nop(), op.v_wmma_f32_16x16x64_fp8_fp8(copy, d.part(0, 8), b.part(0, 8), 0))
        return [copy]
    target = kernel.random.choice([copy.part(0), one_of(d), one_of(a), one_of(b)])
    kernel.emit(op.v_xor_b32(target, 1, one_of(d) if target == copy.part(0) else target))
    return [target]
