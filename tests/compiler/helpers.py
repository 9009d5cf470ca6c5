"""Compiles kernels and runs them in the emulator."""

import copy

import hotswap
from hotswap import compiler
from hotswap.emulator import launch
from support import FIXTURES

A0, B0 = "gfx1250-a0", "gfx1250-b0"


def fixture_kernel(name):
    return compiler.load(FIXTURES / "kernels" / f"{name}.py")


def run(compiled, args, *, data=None, stepping=None, seed=0):
    """Returns the arguments as the kernel leaves them. The given ones do not change."""
    args = copy.deepcopy(list(args))
    stepping = stepping or compiled.module.target.name[-2:]
    launch(
        data or compiled.data, compiled.name, **compiled.launch_options(args), stepping=stepping, seed=seed
    )
    return args


def three_runs(kernel, args, config=None, *, seed=0):
    """Built for B0 and run as B0; that rewritten and run as A0; built for A0, which needs no rewrite."""
    for_b0, native = (compiler.compile(kernel, target, config) for target in (B0, A0))
    assert not hotswap.scan(native.data).needs_rewrite
    repaired = hotswap.rewrite(for_b0.data).data
    return [
        run(for_b0, args, seed=seed),
        run(for_b0, args, data=repaired, stepping="a0", seed=seed),
        run(native, args, seed=seed),
    ]
