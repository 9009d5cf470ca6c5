"""The built-in rules. An instruction goes to the first that matches, and its replacement to the others."""

from hotswap.rewriter.editing import add_pc, entry_prologue, wmma_hazard, wmma_wait

from . import (
    barrier_isfirst,
    block16_convert,
    clause,
    cluster_load,
    ds_2addr,
    ds_addtid,
    e5m3,
    flat_scratch_base,
    mode_write,
    reported,
    scale16,
    scale_src2,
    sethalt,
    tensor_mask,
    wmma_k128,
    wmma_m32,
    wmma_wrap,
)

RULES = (
    scale_src2.name_v0,
    wmma_k128.split,
    wmma_m32.split_bare,
    wmma_m32.split_scaled,
    scale16.decompose,
    wmma_wrap.wrap,
    wmma_hazard.pad,
    wmma_wait.wait,
    clause.remove,
    ds_2addr.split,
    tensor_mask.clear,
    mode_write.pad,
    cluster_load.make_global,
    barrier_isfirst.signal_only,
    ds_addtid.compute_address,
    e5m3.convert,
    flat_scratch_base.read_as_scalar,
    sethalt.remove,
    add_pc.replace,
    entry_prologue.add,
    block16_convert.refuse,
    reported.monitor_sleep,
    reported.barrier_state,
)
