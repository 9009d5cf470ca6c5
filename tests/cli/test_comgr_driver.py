from pathlib import Path

import pytest

import hotswap
import support

PLAIN = "amdgcn-amd-amdhsa--gfx1250"
B0, A0 = f"{PLAIN}:gfx1250-b0-specific+", f"{PLAIN}:gfx1250-b0-specific-"
GFX1251, GFX942 = "amdgcn-amd-amdhsa--gfx1251", "amdgcn-amd-amdhsa--gfx942"
SUCCESS, INVALID = (0, "RESULT: SUCCESS\n"), (0, "RESULT: INVALID_ARGUMENT\n")


def read(path):
    return Path(path).read_bytes()


def test_no_arguments_is_the_null_argument_check(driver):
    assert driver() == (0, "NULL_ARGS: INVALID_ARGUMENT\n", "")


@pytest.mark.parametrize("arguments", [("in.co",), ("in.co", B0), ("in.co", B0, A0, "--out", "out.co")])
def test_usage_error_fails(driver, arguments):
    assert driver(*arguments)[:2] == (2, "")


@pytest.mark.parametrize(("source", "target"), [(PLAIN, PLAIN), (B0, A0), (f"{B0}:sramecc+", f"{A0}:xnack-")])
def test_b0_to_a0_rewrites_with_trampolines(driver, source, target):
    assert driver("in.co", source, target, "--output", "out.co")[:2] == SUCCESS
    assert read("out.co") == hotswap.rewrite(read("in.co"), placement="trampoline", policy="cautious").data


@pytest.mark.parametrize(
    ("source", "target"), [(B0, B0), (A0, B0), (A0, A0), (A0, PLAIN), (GFX1251, GFX1251)]
)
def test_pair_that_selects_no_work_copies_without_parsing(driver, source, target):
    Path("text").write_bytes(b"not ELF")
    assert driver("text", source, target, "--output", "out.co")[:2] == SUCCESS
    assert read("out.co") == b"not ELF"


@pytest.mark.parametrize(
    "arguments",
    [
        ("gfx1250", A0),
        (GFX942, GFX942),
        (B0, GFX1251),
        (B0, "amdgpu12.50-amd-amdhsa--gfx1250-strict"),
        (B0, "amdgpu12.50s-amd-amdhsa--gfx1250"),
        (B0, "amdgcn-amd-amdhsa--"),
        (f"{PLAIN}-strict", A0),
        (f"{B0}:gfx1250-b0-specific+", A0),
        (f"{GFX1251}:gfx1250-b0-specific+", GFX1251),
        (f"{PLAIN}:xnack", A0),
        (f"{PLAIN}:", A0),
        (B0, B0, "--zero-size"),
        (B0, A0, "--bad-options-size"),
        (B0, A0, "--bad-options-flags"),
    ],
)
def test_invalid_argument_exits_with_0_and_writes_nothing(driver, arguments):
    assert driver("in.co", *arguments, "--output", "out.co")[:2] == INVALID
    assert not Path("out.co").exists()


@pytest.mark.parametrize("spoil", [lambda data: data[1:], lambda data: data[:100]])
def test_input_that_is_not_a_whole_elf_is_an_invalid_argument(driver, spoil):
    Path("in.co").write_bytes(spoil(read("in.co")))
    assert driver("in.co", B0, A0)[:2] == INVALID


def test_input_without_a_text_section_is_an_invalid_argument(driver):
    Path("in.co").write_bytes(support.build("", data=b"only data"))
    assert driver("in.co", B0, A0)[:2] == INVALID


def test_empty_text_section_is_copied(driver):
    Path("in.co").write_bytes(support.fixture("data_only"))
    assert driver("in.co", B0, A0)[:2] == SUCCESS


def test_malformed_metadata_is_an_error(driver):
    Path("in.co").write_bytes(read("in.co").replace(b"\xaeamdhsa.kernels", b"\xc1amdhsa.kernels"))
    assert driver("in.co", B0, A0, "--expect-status", "ERROR")[:2] == (0, "RESULT: ERROR\n")


def test_refusal_fails_and_names_the_status(driver):
    status, out, err = driver("refused.co", B0, A0, "--output", "out.co")
    assert (status, out, Path("out.co").exists()) == (1, "", False)
    assert "status ERROR" in err


@pytest.mark.parametrize(("expected", "status"), [("SUCCESS", 0), ("ERROR", 1)])
def test_expect_status_compares_and_writes_nothing(driver, expected, status):
    outcome = driver("in.co", B0, A0, "--expect-status", expected, "--output", "out.co")
    assert (outcome.status, outcome.out, Path("out.co").exists()) == (status, "RESULT: SUCCESS\n", False)


def test_dump_writes_and_the_check_finds_it_idempotent(driver):
    outcome = driver("in.co", B0, A0, "--dump", "out.co", "--check-idempotent")
    assert outcome[:2] == (0, "REWRITE: SUCCESS\nIDEMPOTENT: YES\n")
    assert read("out.co") == hotswap.rewrite(read("in.co"), placement="trampoline", policy="cautious").data


def test_output_overrides_dump_and_the_check(driver):
    assert (
        driver("in.co", B0, A0, "--output", "out.co", "--dump", "dump", "--check-idempotent")[:2] == SUCCESS
    )
    assert not Path("dump").exists()


def test_without_options_only_an_unchanged_object_succeeds(driver):
    assert driver("clean.co", B0, A0)[:2] == SUCCESS
    assert driver("in.co", B0, A0)[:2] == (1, "")


def test_output_may_not_be_the_input(driver):
    original = read("in.co")
    assert (driver("in.co", B0, A0, "--output", "in.co").status, read("in.co")) == (2, original)


@pytest.mark.parametrize(("target", "left"), [(A0, {}), (B0, {"ds-2addr": 3})])
def test_entry_trampolines_add_the_prologue_for_either_target(driver, target, left):
    assert driver("in.co", B0, target, "--entry-trampolines", "--output", "out.co")[:2] == SUCCESS
    assert hotswap.scan(read("out.co"), enable=["entry-prologue"]).counts == left


def test_strict_mode_for_b0_fails_only_on_a_tensor_load(driver):
    assert driver("in.co", B0, B0, "--strict-mode")[:2] == SUCCESS
    Path("in.co").write_bytes(support.build("tensor_load_to_lds s[0:3], s[4:11]\ns_endpgm"))
    status, _, err = driver("in.co", B0, B0, "--strict-mode", "--output", "out.co")
    assert status == 1
    assert "tensor mask" in err


@pytest.mark.parametrize(
    ("source", "target", "processor"),
    [
        ("amdgpu12.50-amd-amdhsa-unknown-gfx1250", "amdgpu12.50-amd-amdhsa--:xnack-", "gfx1250"),
        ("amdgpu12.50-amd-amdhsa--gfx1250", "amdgpu12.50s-amd-amdhsa--gfx1250-strict", "gfx1250-strict"),
        (B0, f"{PLAIN}-strict:xnack-", "gfx1250-strict"),
    ],
)
def test_newer_triples_and_the_strict_target(driver, source, target, processor):
    assert driver("in.co", source, target, "--output", "out.co")[:2] == SUCCESS
    expected = hotswap.rewrite(read("in.co"), placement="trampoline", policy="cautious", target=processor)
    assert read("out.co") == expected.data
