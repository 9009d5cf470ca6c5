"""The verifier finds, from the two objects alone, as many sites as the rewriter counted."""

import re

import pytest

import hotswap
from support import FIXTURES, ROOT, build, fixture
from support.trees import bundle

OBJECTS = [
    *("objects/calls", "objects/copies_multicast", "objects/copies_tensor", "objects/handwritten"),
    *("objects/wide_f4", "objects/gemm_fp8_16", "objects/gemm_int8_32", "objects/gemm_mxfp4_32"),
    "loops/triton_gemm_fp8_descriptors",
]
EXAMPLES = re.findall(r"```asm\n(.*?); after", (ROOT / "docs/rules.md").read_text(), re.DOTALL)
RULES_OF_KIND = {
    "padding": ("wmma-hazard", "valu-hazard", "perm-hazard", "mode-write"),
    "waits": ("wmma-wait",),
    "fences": ("fences", "release-fences"),
    "jumps": ("add-pc",),
    "prologues": ("entry-prologue",),
}


def assert_accounted_for(data, **options):
    result = hotswap.rewrite(data, **options)
    found = hotswap.verify(data, result.data)
    assert found.ok
    expected = {
        kind: sum(result.counts.get(rule, 0) for rule in rules) for kind, rules in RULES_OF_KIND.items()
    }
    assert {kind: getattr(found.other_sites, kind) for kind in expected} == expected
    assert found.sites + sum(found.other_sites) == sum(result.counts.values())


@pytest.mark.parametrize("placement", ["auto", "trampoline"])
@pytest.mark.parametrize("policy", ["compiler", "cautious"])
@pytest.mark.parametrize("name", OBJECTS)
def test_totals_agree_on_a_fixture(name, policy, placement):
    assert_accounted_for((FIXTURES / f"{name}.co").read_bytes(), policy=policy, placement=placement)


@pytest.mark.parametrize("policy", ["compiler", "cautious"])
@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_totals_agree_on_an_example_of_the_rules_page(example, policy):
    options = dict(re.findall(r"--(k128) (\w+)", example))
    enable = re.findall(r"--enable ([\w-]+)", example)
    assert_accounted_for(build(f"{example}\ns_endpgm"), policy=policy, enable=enable, **options)


def test_the_members_of_a_container_add_up():
    assert_accounted_for(bundle(fixture("wide_f4"), fixture("gemm_fp8_16")), policy="cautious")


def test_the_files_of_a_tree_add_up(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("wide_f4", "gemm_fp8_16"):
        (tmp_path / "in" / name).write_bytes(fixture(name))
    result = hotswap.rewrite_tree(tmp_path / "in", tmp_path / "out", policy="cautious")
    found = hotswap.verify_tree(tmp_path / "in", tmp_path / "out")
    assert found.sites < found.sites + sum(found.other_sites) == sum(result.counts.values())
