"""A maker for each kind of site. To cover another rule, write a maker and add it to `MAKERS`.

A maker emits the code that prepares the operands, and returns a `Site`. It works out from the operands alone
which refusals would be true.
"""

from properties import simple_sites
from properties.kernel import INPUT, LDS_ADDRESS, SCALE, SPARE, TENSOR_GROUPS, VA_VDST, Site

from hotswap.isa import Sgpr, Vgpr, op

BYTE_FORMATS = ("fp8", "bf8")
FORMAT_WIDTHS = (16, 16, 12, 12, 8)  # in VGPRs, by MATRIX_FMT_*
FP4 = 4
MODE, FP16_OVFL = 1, 23


def k128(kernel):
    result = kernel.random.choice(["f32", "f16"])
    a_type, b_type = kernel.random.choices(BYTE_FORMATS, k=2)
    name = f"v_wmma_{result}_16x16x128_{a_type}_{b_type}"
    reuse = {hint: kernel.chance(0.2) for hint in ("matrix_a_reuse", "matrix_b_reuse")}
    site = _wmma(kernel, name, 8 if result == "f32" else 4, 16, 16, result, **reuse)
    d, a, b, c = site.instruction.operands
    # The second half reads D in the role of C.
    site.switches_banks = not isinstance(c, Vgpr) or c.index >> 8 != d.index >> 8
    if result == "f16" and (kernel.k128 == "fused" or d.overlaps(a.part(8, 8)) or d.overlaps(b.part(8, 8))):
        site.switches_banks = True
    return site


def k64(kernel):
    name = "v_wmma_f32_16x16x64_" + "_".join(kernel.random.choices(BYTE_FORMATS, k=2))
    return _wmma(kernel, name, 8, 8, 8, b0_slots=1)


def m32(kernel):
    prefix = kernel.random.choice(["", "_scale", "_scale16"])
    scales, modifiers = _scaling(kernel, prefix)
    site = _wmma(kernel, f"v_wmma{prefix}_f32_32x16x128_f4", 16, 16, 8, scales=scales, **modifiers)
    d, a, b, c = site.instruction.operands[:4]
    later_inputs = [a.part(8, 8), b, *scales, c.part(8, 8) if isinstance(c, Vgpr) else None]
    if any(map(d.part(0, 8).overlaps, later_inputs)):
        site.switches_banks = True
    return _maybe_decomposed(kernel, site)


def f8f6f4(kernel):
    prefix = kernel.random.choice(["", "", "_scale", "_scale16"])
    scales, modifiers = _scaling(kernel, prefix)
    a, b = kernel.random.choices([0, 1, 2, 3, FP4, FP4], k=2)
    modifiers |= {"matrix_a_fmt": a, "matrix_b_fmt": b, "b0_slots": 1 if a == b == FP4 else 4}
    name = f"v_wmma{prefix}_f32_16x16x128_f8f6f4"
    site = _wmma(kernel, name, 8, FORMAT_WIDTHS[a], FORMAT_WIDTHS[b], scales=scales, **modifiers)
    return _maybe_decomposed(kernel, site)


def _maybe_decomposed(kernel, site):
    if "scale16" in kernel.enable and "scale16" in site.instruction.name:
        site.switches_banks = True
        if any(isinstance(scale, Sgpr) for scale in site.instruction.operands[4:]):
            site.obstacles.add("which bytes")
        if kernel.vgpr_pressure == "live":
            site.obstacles.add("below v256")
    return site


def _scaling(kernel, prefix):
    if not prefix:
        return [], {}
    count = 2 if prefix == "_scale16" else 1
    scalars = [0] if "scale16" in kernel.enable and not kernel.is_awkward else [0, SCALE.part(0, count)]
    scales = [
        kernel.loaded(count, "scale", limit=256) if kernel.chance(0.7) else kernel.random.choice(scalars)
        for _ in "ab"
    ]
    rows = {row: kernel.chance(0.5) for row in ("matrix_a_scale", "matrix_b_scale")}
    return scales, rows | {"scale_src2": kernel.random.choice([0, 0x100])}


def _wmma(kernel, name, d_count, a_count, b_count, kind="f32", *, scales=(), b0_slots=4, **modifiers):
    a = kernel.loaded(a_count, "factor")
    # Sums of squares grow too large to be exact in f16.
    b = a if a_count == b_count and kind == "f32" and kernel.chance(0.1) else kernel.loaded(b_count, "factor")
    c = kernel.loaded(d_count, kind) if kernel.chance(0.7) else kernel.random.choice([0, 1.0, -2.0])
    inputs = [operand for operand in (a, b, c, *scales) if isinstance(operand, Vgpr)]
    d = _overlapping(kernel, d_count, inputs) if kernel.chance(0.25) else None
    is_repeatable = d is None
    d = d or (c if isinstance(c, Vgpr) and kernel.chance(0.6) else kernel.allocate(d_count))
    signs = {sign: 4 * kernel.chance(0.2) for sign in ("neg_lo", "neg_hi")}
    instruction = op[name](d, a, b, c, *scales, **signs, **modifiers)
    return Site(instruction, [d], b0_slots=b0_slots, is_repeatable=is_repeatable)


def _overlapping(kernel, count, inputs):
    """Registers that overlap one of `inputs`, and nothing of another site. None if there is no room."""
    victim = kernel.random.choice(inputs)
    first = max(0, victim.index + kernel.random.randrange(1 - count, victim.count)) & ~1
    singles = [Vgpr(index) for index in range(first, first + count)]
    outside = [single for single in singles if not any(map(single.overlaps, inputs))]
    return Vgpr(first, count) if all(map(kernel.claim, outside)) else None


def two_addresses(kernel):
    random = kernel.random
    action, width = random.choice(["load", "store", "storexchg"]), random.choice([1, 2])
    stride = random.choice(["", "_stride64"])
    unit = 4 * width * (64 if stride else 1)
    offsets = _ds_offsets(kernel, unit)
    address, old = kernel.allocate(1), [kernel.loaded(width, "bits") for _ in offsets]
    data = [kernel.loaded(width, "bits") for _ in offsets] if action != "load" else []
    results = []
    if action != "store":
        overlapping = _overlapping(kernel, 2 * width, [address, *data]) if kernel.chance(0.5) else None
        results = [overlapping or kernel.loaded(2 * width, "bits")]

    def access(emit):
        for registers, offset in zip(old, offsets, strict=True):
            kernel.settle()
            kernel.emit(op.v_add_nc_u32(SPARE, offset * unit, LDS_ADDRESS))
            kernel.expert_wait(VA_VDST)
            kernel.emit(emit(registers))

    access(lambda registers: op[f"ds_store_b{32 * width}"](SPARE, registers))
    kernel.emit(op.v_mov_b32(address, LDS_ADDRESS))
    name = f"ds_{action}_2addr{stride}{'_rtn' * (action == 'storexchg')}_b{32 * width}"
    instruction = op[name](*results, address, *data, offset0=offsets[0], offset1=offsets[1])
    site = Site(instruction, [*results, *old], is_repeatable=False)
    site.afterwards = lambda: access(lambda registers: op[f"ds_load_b{32 * width}"](registers, SPARE))
    site.switches_banks = len({registers.index >> 8 for registers in data}) > 1
    is_held = results and data and any(map(results[0].part(0, width).overlaps, (address, data[1])))
    if is_held or max(offsets) * unit > 0xFFFF:
        site.switches_banks = True
    return site


def _ds_offsets(kernel, unit):
    """Equal, or so far apart that no two lanes meet: which of those would win is not defined."""
    first = kernel.random.randrange(256)
    if kernel.chance(0.1):
        return first, first
    return first, kernel.random.choice([other for other in range(256) if abs(other - first) * unit >= 256])


def tensor_load(kernel):
    addresses, shape = TENSOR_GROUPS
    elements, four_bytes, result = 64, 2 << 16, kernel.allocate(2)
    kernel.settle()
    kernel.assign(addresses, 1, 0, INPUT.part(0), INPUT.part(1))
    mask = kernel.random.randrange(1 << 16)
    kernel.assign(shape, four_bytes | mask, elements << 16, 1 << 16, elements << 16, 0, elements, 0, 0)
    site = Site(op.tensor_load_to_lds(addresses, shape), [result], is_repeatable=False)

    def emit():
        kernel.emit(op.s_wait_dscnt(0))
        kernel.place(site)
        kernel.emit(op.s_wait_tensorcnt(0))
        if kernel.chance(0.5):
            kernel.observe(shape.part(0))

    site.emit, site.afterwards = emit, lambda: kernel.emit(op.ds_load_b64(result, LDS_ADDRESS))
    return site


def mode_write(kernel):
    field, mode = MODE | FP16_OVFL << 6, kernel.any_mode()
    # A literal sets the banks too, from bits 19:12, with the destination's bank lowest.
    literal = (mode << 2 & 0xFF | mode >> 6) << 12 | kernel.chance(0.5)
    is_literal = kernel.chance(0.6)
    site = Site(
        op.s_setreg_imm32_b32(field, literal) if is_literal else op.s_setreg_b32(field, SCALE.part(0))
    )

    def emit():
        kernel.emit(op.s_wait_xcnt(0), *[op.v_nop()] * kernel.random.randrange(3))
        kernel.place(site)
        # An s_set_vgpr_msb that came next would be lost.
        kernel.emit(op.s_nop(0))
        kernel.mode = mode if is_literal else None

    site.emit = emit
    return site


def clause(kernel):
    pair = kernel.allocate(2)
    site = Site(op.s_clause(1), [pair], is_repeatable=False)

    def emit():
        kernel.set_mode(pair.index >> 8 << 6)
        kernel.place(site)
        for part in range(2):
            kernel.load(pair.part(part), "bits")

    site.emit = emit
    return site


# How often each is chosen.
MAKERS = {k128: 5, k64: 1, m32: 4, f8f6f4: 3, two_addresses: 5, tensor_load: 1, mode_write: 2, clause: 1}
MAKERS |= simple_sites.MAKERS
