"""A generated kernel is either refused for a true reason, or runs the same once rewritten.

HOTSWAP_SEEDS=START:STOP runs other seeds, or more.
"""

import os
from collections import Counter

import numpy as np
import pytest
from properties.generator import generate
from properties.kernel import LANES, LOG_ROWS, ROW_BYTES, input_array

import hotswap
import hotswap.emulator
import support
from hotswap.patches import RULES

PLACEMENTS = ("trampoline", "auto")
# Under `auto`, code that s_add_pc_i64 skips may be the target of a return, so its function gets trampolines.
ROUTES = {"trampoline": {"in-place", "near", "far", "gateway"}, "auto": {"in-place", "inline", "near"}}
# These rewrite nothing, or nothing that shows in the results of one wave.
NEVER_REWRITE = {"block16-convert", "barrier-state", "monitor-sleep", "fences"}
# The generator has no transcendental or permute: `tests/mutations` and `tools/differential.py` have them.
NOT_GENERATED = {"valu-hazard", "perm-hazard"}
DEFAULT_SEEDS = range(48)
SEEDS = range(*map(int, chosen.split(":"))) if (chosen := os.environ.get("HOTSWAP_SEEDS")) else DEFAULT_SEEDS


def run(data, stepping, seed):
    log = np.zeros(LOG_ROWS * ROW_BYTES // 4, np.uint32)
    arguments = [input_array(seed), log]
    hotswap.emulator.launch(
        data, "kernel", grid=(1, 1, 1), block=LANES, args=arguments, stepping=stepping, seed=seed
    )
    return log


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("seed", SEEDS)
def test_kernel_is_refused_for_a_true_reason_or_runs_the_same(seed, placement):
    case = generate(seed)
    original, options = case.build(), {"placement": placement, **case.choices}
    expected = run(original, "b0", seed)
    assert expected.any()
    try:
        rewritten = hotswap.rewrite(original, **options).data
    except hotswap.Refused as refused:
        assert refused.sites
        assert [str(site) for site in refused.sites if not case.is_true(site)] == []
        return
    np.testing.assert_array_equal(run(rewritten, "a0", seed), expected)
    verification = hotswap.verify(original, rewritten)
    assert verification.ok, "\n".join(map(str, verification.failures + verification.unchecked))
    assert hotswap.rewrite(rewritten, **options).data == rewritten


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_most_kernels_are_rewritten_and_every_rule_and_route_occurs(placement):
    outcomes, sites = Counter(), []
    for case in map(generate, DEFAULT_SEEDS):
        options = {"placement": placement, **case.choices, "policy": "cautious"}  # no clause here is touched
        try:
            found = hotswap.rewrite(case.build(), **options).report["sites"]
        except hotswap.Refused:
            outcomes["refused"] += 1
        else:
            found = [site for site in found if site["kernel"] != "filler"]
            outcomes["rewritten"] += bool(found)
            sites += found
    assert outcomes["refused"] > 0
    assert outcomes["rewritten"] > 0.6 * len(DEFAULT_SEEDS)
    rewriting = {rule.name for rule in RULES if rule.default} - NEVER_REWRITE - NOT_GENERATED
    assert {site["rule"] for site in sites} == rewriting | {"scale16"}
    assert {site["placement"] for site in sites} == ROUTES[placement]


def test_dead_grown_and_parked_scratch_all_occur():
    # No generated kernel has these of its own. The lane is read from a VGPR into an SGPR.
    drain = np.array(support.words("s_wait_loadcnt_dscnt 0"), np.uint32)
    read_lane = support.words("v_readlane_b32 s0, v0, 0")[0] >> 8
    kinds = set()
    for case in map(generate, DEFAULT_SEEDS):
        try:
            result = hotswap.rewrite(case.build(), **case.choices)
        except hotswap.Refused:
            continue
        words = np.frombuffer(result.data, np.uint32, len(result.data) // 4)
        if any("occupancy" in warning for warning in result.report["warnings"]):
            kinds.add("grown")
        elif drain in words:
            kinds.add("dead")
        if read_lane in words >> 8:
            kinds.add("parked")
    assert kinds == {"dead", "grown", "parked"}
