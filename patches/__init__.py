"""The built-in rules. An instruction goes to the first that matches, and its replacement to the others."""

from hotswap.rewriter import add_pc, completion, hazards, prologue

from . import (
    clause,
    ds_2addr,
    mode_write,
    scale16,
    scale_src2,
    tensor_mask,
    unsupported,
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
    hazards.RULE,
    completion.RULE,
    clause.remove,
    ds_2addr.split,
    tensor_mask.clear,
    mode_write.pad,
    add_pc.RULE,
    prologue.RULE,
    *unsupported.RULES,
)
