"""Shapes of code that grow with one number, on which a search from every site would be quadratic."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from generated import MODE_WRITE, function, kernel, many_functions, many_kernels, many_sites

from hotswap.isa.hardware import S_CODE_END

SITE = "ds_load_2addr_b32 v[2:3], v100 offset1:1\ns_wait_dscnt 0"
WMMA = "v_wmma_f32_16x16x128_fp8_fp8 v[{0}:{0}+7], v[64:79], v[80:95], v[{0}:{0}+7]"
E5M3 = "v_cvt_f32_fp8_e64 v1, v2 clamp"
TENSOR_LOAD = "tensor_load_to_lds s[8:11], s[12:19]\ns_wait_tensorcnt 0"
EXPERT_MODE = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2"
RETURN = "s_set_pc_i64 s[30:31]"
BRANCH_REACH = 0x7FFF  # words


class Shape(NamedTuple):
    source: Callable[[int], Iterable[str]]
    size: int  # of the smaller input
    options: tuple[str, ...] = ()


def _kernel(*body: str, name: str = "kernel") -> list[str]:
    return kernel(name, [MODE_WRITE, *body, "s_endpgm"])


def _guarded(code: str) -> str:
    return f"s_cbranch_scc1 1f\n{code}\n1:"


def _address(label: str) -> str:
    return f"s_get_pc_i64 s[0:1]\ns_add_nc_u64 s[0:1], s[0:1], {label}@rel64+4"


def _call(name: str) -> str:
    return f"{_address(name)}\ns_swap_pc_i64 s[30:31], s[0:1]"


def _filler(words: int) -> str:
    return f".fill {words}, 4, 0x068c9147"  # v_add_f32 v70, v71, v72


def _wmmas(count: int) -> Iterator[str]:
    return (WMMA.format(number % 8 * 8) for number in range(count))


def behind_branches(code: str) -> Callable[[int], list[str]]:
    return lambda count: _kernel(*[_guarded(code)] * count)


def far_sites(count: int) -> list[str]:
    """None can reach the end of the code with a branch, so trampolines take one route at any size."""
    return [*many_sites(count), f".text\n.fill {BRANCH_REACH}, 4, {S_CODE_END}"]


def wmmas(count: int) -> list[str]:
    return _kernel(*map(_guarded, _wmmas(count)), "v_mov_b32 v64, v0")


def wmmas_with_banks(count: int) -> list[str]:
    switched = (f"s_set_vgpr_msb 0x44\n{wmma}\ns_set_vgpr_msb 0x4400" for wmma in _wmmas(count))
    body = [MODE_WRITE, *map(_guarded, switched), "v_mov_b32 v64, v0", "s_endpgm"]
    return kernel("kernel", body, vgprs=512)


def wmmas_in_expert_mode(count: int) -> list[str]:
    store = "s_wait_alu depctr_va_vdst(0)\nglobal_store_b32 v100, v0, s[2:3]"
    return _kernel(EXPERT_MODE, *map(_guarded, _wmmas(count)), store)


def _chain(count: int, site: str) -> Iterator[str]:
    """Each function calls the next, and keeps its link on the stack meanwhile."""
    save = "v_writelane_b32 v40, s30, 0\nv_writelane_b32 v40, s31, 1"
    restore = "v_readlane_b32 s30, v40, 0\nv_readlane_b32 s31, v40, 1"
    push = "scratch_store_b32 off, v40, s32\ns_wait_xcnt 0\ns_add_co_i32 s32, s32, 16"
    pop = "s_add_co_i32 s32, s32, -16\nscratch_load_b32 v40, off, s32\ns_wait_loadcnt 0"
    for number in range(count):
        body = [push, save, site, _call(f"f{number + 1}"), restore, pop, RETURN]
        yield from function(f"f{number}", body)
    yield from function(f"f{count}", [site, RETURN])


def deep_calls(count: int) -> list[str]:
    return [*_kernel(_call("f0")), *_chain(count, SITE)]


def deep_calls_with_scratch(count: int) -> list[str]:
    return [*_kernel(_call("f0")), *_chain(count, f"{TENSOR_LOAD}\n{E5M3}")]


def shared_callees(count: int) -> Iterator[str]:
    for number in range(count):
        yield from _kernel(_call("f0"), name=f"kernel{number}")
    yield from _chain(count, E5M3)


def indirect_calls(count: int) -> Iterator[str]:
    call = "s_load_b64 s[4:5], s[0:1], 0\ns_wait_kmcnt 0\ns_swap_pc_i64 s[30:31], s[4:5]"
    for number in range(count):
        yield from _kernel(call, name=f"kernel{number}")
        yield from function(f"f{number}", [SITE, E5M3, RETURN])
        yield f".data\n.p2align 3\n.quad f{number}"


def tail_calls(count: int) -> Iterator[str]:
    """Each function is called, and may return or jump to the next."""
    yield from _kernel(*(_call(f"f{number}") for number in range(count)))
    for number in range(count):
        onward = f"{_address(f'f{number + 1}')}\ns_set_pc_i64 s[0:1]"
        yield from function(f"f{number}", [TENSOR_LOAD, _guarded(onward), RETURN])
    yield from function(f"f{count}", [RETURN])


def kernels_with_scratch(count: int) -> Iterator[str]:
    for number in range(count):
        yield from _kernel(TENSOR_LOAD, E5M3, name=f"kernel{number}")


def returns(count: int) -> list[str]:
    """One function, with many callers and many returns, each through a copy of its link."""
    leave = f"s_mov_b64 s[4:5], s[30:31]\n{SITE}\ns_set_pc_i64 s[4:5]"
    return [*_kernel(*[_call("f")] * count), *function("f", [*[_guarded(leave)] * count, RETURN])]


def tables(count: int) -> Iterator[str]:
    """Each kernel is followed by constants that it loads, one of which reads as s_clause."""
    for number in range(count):
        load = "s_load_b64 s[2:3], s[0:1], 0\ns_wait_kmcnt 0"
        yield from _kernel(_address(f"table{number}"), load, SITE, name=f"kernel{number}")
        yield f".text\ntable{number}: .float 0.5, -1.04, 2.0, 3.0"


def long_branches(count: int) -> list[str]:
    """Jumps through a pair, as LLVM writes a branch that is out of reach."""
    jumps = (_guarded(f"{_address(f'.Lto{number}')}\ns_set_pc_i64 s[0:1]") for number in range(count))
    return _kernel(*jumps, *(f".Lto{number}:\n{SITE}" for number in range(count)))


def branches_at_their_limit(count: int) -> list[str]:
    """Overlapping branches that only just reach, until the sites that they pass over grow."""
    spacing = 128
    passed = BRANCH_REACH // spacing
    targets = (step + passed if step + passed < count else max(step - passed, 0) for step in range(count))
    work = f"{SITE}\n{_filler(spacing - 4)}"
    return _kernel(*(f".Lstep{step}:\ns_cbranch_scc1 .Lstep{to}\n{work}" for step, to in enumerate(targets)))


def nested_loops(count: int) -> list[str]:
    """One nest, as deep as the input is large. Its branches jump through a pair, to reach at any size."""
    heads = (f".Lloop{number}:\n{SITE}\n{TENSOR_LOAD}" for number in range(count))
    tails = (
        _guarded(f"{_address(f'.Lloop{number}')}\ns_set_pc_i64 s[0:1]") for number in reversed(range(count))
    )
    return _kernel(*heads, E5M3, WMMA.format(8), *tails)


def loops(count: int) -> list[str]:
    """Nests of two, one after another."""
    nest = f"1:\n{SITE}\n2:\n{WMMA.format(8)}\ns_cbranch_scc1 2b\ns_cbranch_vccz 1b"
    return _kernel(*[nest] * count)


ACQUIRE = "global_load_b32 v1, v0, s[6:7] scope:SCOPE_DEV\ns_wait_loadcnt 0\nglobal_inv scope:SCOPE_SE"
RELEASE = (
    "global_store_b32 v0, v1, s[4:5]\ns_wait_storecnt 0\nglobal_store_b32 v0, v2, s[6:7] scope:SCOPE_DEV"
)
TRANSCENDENTAL = (
    "v_exp_f32 v7, v2\ns_cbranch_vccz 1f\nds_load_2addr_stride64_b64 v[2:5], v6 offset0:128 offset1:129"
)
CLAUSE = "s_clause 1\nglobal_load_b32 v4, v0, s[4:5]\nglobal_load_b32 v5, v0, s[6:7]"

SHAPES = {
    "kernels": Shape(many_kernels, 1000),
    "sites": Shape(many_sites, 1500),
    "functions": Shape(many_functions, 150),
    "trampolines": Shape(far_sites, 700, ("--placement", "trampoline")),
    "wmmas": Shape(wmmas, 1000),
    "wmmas-banks": Shape(wmmas_with_banks, 700),
    "wmmas-expert": Shape(wmmas_in_expert_mode, 400),
    "deep-calls": Shape(deep_calls, 150),
    "deep-scratch": Shape(deep_calls_with_scratch, 100),
    "shared-callees": Shape(shared_callees, 100),
    "indirect-calls": Shape(indirect_calls, 250),
    "tail-calls": Shape(tail_calls, 200),
    "kernel-scratch": Shape(kernels_with_scratch, 100),
    "tensor-loads": Shape(behind_branches(TENSOR_LOAD), 1000),
    "e5m3": Shape(behind_branches(E5M3), 500),
    "long-branches": Shape(long_branches, 600),
    "branch-limits": Shape(branches_at_their_limit, 600),
    "returns": Shape(returns, 200),
    "tables": Shape(tables, 400),
    "fences": Shape(behind_branches(f"{ACQUIRE}\n{RELEASE}"), 1000),
    "transcendentals": Shape(behind_branches(TRANSCENDENTAL), 1000),
    "cluster-loads": Shape(behind_branches("cluster_load_b32 v1, v0, s[4:5]"), 2000),
    "clauses": Shape(behind_branches(f"{CLAUSE}\n{SITE}"), 3000),
    "loops": Shape(loops, 600),
    "nested-loops": Shape(nested_loops, 200),
}
