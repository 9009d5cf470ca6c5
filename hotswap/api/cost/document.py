"""The JSON of `hotswap cost`."""

from typing import Any

from hotswap.api.cost.records import ESTIMATES, Costs, Kernel, PassCost

FORMAT = 1


def document(costs: Costs) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "note": ESTIMATES,
        "options": costs.options or None,
        "kernels": [_kernel(kernel) for kernel in costs.kernels],
        "refused": [{"path": path, **site._asdict(), "source": site.source} for path, site in costs.refused],
        "unsupported": [each._asdict() for each in costs.unsupported],
        "errors": [each._asdict() for each in costs.errors],
        "warnings": [each._asdict() for each in costs.warnings],
    }


def _kernel(kernel: Kernel) -> dict[str, Any]:
    return {
        "name": kernel.name,
        "path": kernel.path,
        "member": kernel.member,
        "slowdown": kernel.slowdown,
        "main": _pass(kernel.main) if kernel.main else None,
        "loops": [_pass(loop) for loop in kernel.loops],
        "rules": kernel.rules,
        "sites": kernel.sites,
        "extra": [each._asdict() for each in kernel.extra],
        "waves_before": kernel.waves[0],
        "waves_after": kernel.waves[1],
        "rounding": kernel.rounding,
        "partial": kernel.is_partial,
        "cheaper": [each._asdict() for each in kernel.cheaper],
    }


def _pass(each: PassCost) -> dict[str, Any]:
    return {
        "address": each.address,
        "is_loop": each.is_loop,
        "cycles_before": each.before,
        "cycles_after": each.after,
        "slowdown": each.slowdown,
    }
