"""Makers for the rules whose operands need little preparation."""

from properties.kernel import CHECKSUM, INPUT, INPUT_OFFSET, LDS_ADDRESS, SPARE, TENSOR_GROUPS, Site

from hotswap.isa import M0, Constant, Vgpr, op

CLUSTER_BARRIER, WORKGROUP_BARRIER = -3, -1
FLAT_SCRATCH_BASE = Constant(230), Constant(231)
SAVED = TENSOR_GROUPS[0].part(0, 2)  # a tensor load assigns these afresh


def _between(kernel, site, before=(), after=()):
    def emit():
        kernel.emit(*before)
        kernel.place(site)
        kernel.emit(*after)

    site.emit = emit
    return site


def cluster_load(kernel):
    result = kernel.allocate(kernel.random.choice([1, 2, 4]))
    offset = 16 * kernel.random.randrange(256)
    load = op[f"cluster_load_b{32 * result.count}"](result, INPUT_OFFSET, INPUT, offset=offset)
    return _between(kernel, Site(load, [result], is_repeatable=False), [op.s_mov_b32(M0, 1)])


def barrier_isfirst(kernel):
    barrier, saved = (
        kernel.random.choice([CLUSTER_BARRIER, CLUSTER_BARRIER, WORKGROUP_BARRIER]),
        SAVED.part(0),
    )
    site, after = Site(op.s_barrier_signal_isfirst(barrier)), [op.s_barrier_wait(barrier & 0xFFFF)]
    if barrier == WORKGROUP_BARRIER or kernel.is_awkward:
        after.append(op.s_add_co_ci_u32(CHECKSUM, CHECKSUM, CHECKSUM))
        site.obstacles |= {"SCC"} if barrier == CLUSTER_BARRIER else set()
    return _between(kernel, site, [op.s_cselect_b32(saved, 1, 0)], [*after, op.s_cmp_lg_u32(saved, 0)])


def addtid(kernel):
    random = kernel.random
    base, offset, is_load = 4 * random.randrange(0x6000), 4 * random.randrange(0x1000), kernel.chance(0.5)
    data, old = kernel.loaded(1, "bits"), kernel.loaded(1, "bits")

    def access(instruction):
        kernel.settle()
        kernel.emit(op.v_lshrrev_b32(SPARE, 1, LDS_ADDRESS), op.v_add_nc_u32(SPARE, base + offset, SPARE))
        kernel.settle()
        kernel.emit(instruction)

    access(op.ds_store_b32(SPARE, old))
    instruction = op[f"ds_{'load' if is_load else 'store'}_addtid_b32"](data, offset=offset)
    site = Site(instruction, [data, old], is_repeatable=False, switches_banks=True)
    site.before = [op.s_mov_b32(M0, base)]
    site.afterwards = lambda: access(op.ds_load_b32(old, SPARE))
    return site


def e5m3(kernel):
    a, b = kernel.loaded(1, kernel.random.choice(["bits", "f32"])), kernel.loaded(1, "bits")
    d, byte = kernel.random.choice([a, b, kernel.loaded(1, "bits")]), kernel.random.randrange(4)
    forms = [
        op.v_cvt_f32_fp8(d, b, byte_sel=byte, clamp=1),
        op.v_cvt_pk_fp8_f32(d, a, b, clamp=1),
        op.v_cvt_sr_fp8_f32(d, a, b, byte_sel=byte, clamp=1),
    ]
    return Site(kernel.random.choice(forms), [d], switches_banks=True)


def flat_scratch_base(kernel):
    base, source = kernel.random.choice(FLAT_SCRATCH_BASE), kernel.loaded(2, "bits")
    result = source if kernel.chance(0.5) else kernel.allocate(2)
    if kernel.chance(0.7):
        site = Site(op.v_add_nc_u64(result, base, source), [result])
        site.switches_banks = kernel.pressure != "low"  # an SGPR may be parked in a VGPR
        return site
    copies = [op.v_mov_b32(Vgpr(result.index + part), SAVED.part(part)) for part in range(2)]
    return _between(kernel, Site(op.s_mov_b64(SAVED, base), [result]), after=copies)


def add_pc(kernel):
    skipped = [op.s_mov_b32(CHECKSUM, 0)] * kernel.random.randrange(4)
    return _between(kernel, Site(op.s_add_pc_i64(4 * len(skipped))), after=skipped)


MAKERS = {cluster_load: 1, barrier_isfirst: 1, addtid: 2, e5m3: 2, flat_scratch_base: 2, add_pc: 1}
