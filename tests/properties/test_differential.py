"""A few of the random programs, and that the tester tells each kind of failure from the others."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import hotswap
from hotswap.errors import RefusedSite
from hotswap.verifier.verdict import Failure, Verification
from random_programs import generate, program
from random_programs.trial import Kind, try_program
from support import ROOT

pytestmark = pytest.mark.needs("clang-22", "lld")

SEEDS = [
    1,
    3,
    4,
    6,
    7,
    9,
    17,
    20,
    23,
    33,
    45,
    65,
    74,
    86,
    95,
    111,
    119,
    122,
    263,
    287,
    320,
    422,
    459,
    491,
    632,
    761,
]

SOURCE = """
__attribute__((amdgpu_kernel, visibility("protected"))) void k(__attribute__((address_space(1))) int *o) {
  o[0] = 0x12345678;
}
"""
STORE = program.Program(SOURCE, ".c", ("-O1",), ())
PASSED = Verification()
REJECTED = Verification(failures=(Failure("k", 0x1500, "s_nop 0", "v3 differs at 0x1504"),))
UNCHECKED = Verification(unchecked=REJECTED.failures)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


def kinds(tried, cache, placement="auto"):
    return [finding.kind for finding in try_program(tried, {}, [placement], cache).findings]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rewrite_computes_the_same_and_is_verified(seed):
    findings, objects = try_program(generate(seed), {})
    assert [finding for finding in findings if finding.kind is not Kind.REFUSED_INLINE] == []
    assert objects["auto"] != objects["original"] != objects["trampoline"]


def other_constant(data):
    return data.replace(bytes.fromhex("78563412"), bytes.fromhex("79563412"))


def refusal(data):
    raise hotswap.Refused([RefusedSite("k", 0, "s_nop 0", "no room", "placement")])


@pytest.mark.parametrize(
    ("damage", "verdict", "expected"),
    [
        (bytes, PASSED, []),
        (other_constant, PASSED, [Kind.WRONG_VERIFIED]),
        (other_constant, REJECTED, [Kind.WRONG]),
        (bytes, REJECTED, [Kind.FALSE_ALARM]),
        (bytes, UNCHECKED, [Kind.UNCHECKED]),
        (lambda data: data + b"\0", PASSED, [Kind.NOT_IDEMPOTENT]),
        (lambda data: data[len(data)], PASSED, [Kind.CRASH]),
        (refusal, PASSED, [Kind.REFUSED]),
    ],
)
def test_each_outcome_is_told_apart(monkeypatch, cache, damage, verdict, expected):
    rewrite = hotswap.rewrite

    def damaged(data, **options):
        return SimpleNamespace(data=damage(rewrite(data, **options).data), counts={})

    monkeypatch.setattr(hotswap, "rewrite", damaged)
    monkeypatch.setattr(hotswap, "verify", lambda original, rewritten: verdict)
    assert kinds(STORE, cache) == expected


def test_code_that_is_left_for_b0_is_a_wrong_result(monkeypatch, cache):
    monkeypatch.setattr(hotswap, "rewrite", lambda data, **options: SimpleNamespace(data=data))
    unpadded = '__asm__ volatile("s_nop 0\\ns_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1");'
    for_b0 = STORE._replace(source=SOURCE.replace("o[0]", unpadded + "o[0]"))
    assert kinds(for_b0, cache) == [Kind.WRONG]


@pytest.mark.parametrize("statement", ["__builtin_trap();", "not C"])
def test_a_program_that_does_not_run_is_a_failure(cache, statement):
    broken = STORE._replace(source=SOURCE.replace("o[0]", statement + "o[0]"))
    assert kinds(broken, cache) == [Kind.BROKEN]
    assert Kind.BROKEN.is_failure


def test_a_cached_program_is_neither_built_nor_run_again(monkeypatch, cache):
    first = program.prepare(STORE, cache)
    monkeypatch.setattr(program, "build", None)
    monkeypatch.setattr(program, "run", None)
    assert program.prepare(STORE, cache) == first


def test_the_command_passes_options_on_and_keeps_what_fails(tmp_path):
    options = ["--seed", "1", "--count", "1", "--placement", "auto", "--disable", "mode-write"]
    command = [sys.executable, ROOT / "tools/differential.py", *options, "--keep", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "two v_nop directly before it (1)\n  seeds: 1\n" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.auto.co", "1.c", "1.original.co"]
