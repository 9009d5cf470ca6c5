"""COMGR's entry points on the real COMGR's data objects, with the library built under the sanitizers."""

import os
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import hotswap
import support
from hotswap import runtime

pytestmark = pytest.mark.needs("c", "sanitizers", "comgr")

PLAIN, GFX1251 = "amdgcn-amd-amdhsa--gfx1250", "amdgcn-amd-amdhsa--gfx1251"
B0, A0 = f"{PLAIN}:gfx1250-b0-specific+", f"{PLAIN}:gfx1250-b0-specific-"
RELOCATABLE, EXECUTABLE = 7, 8
ENTRY_TRAMPOLINES, STRICT_MODE = 1, 2
OBJECT = support.fixture("gemm_fp8_16")


class Outcome(NamedTuple):
    status: str
    output: bytes | None
    err: str


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    directory, home = tmp_path_factory.mktemp("comgr"), Path(runtime.HOME)
    (directory / "worker.py").symlink_to(home / "worker.py")
    gcc = ["gcc", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    library = directory / "libhotswap.so"
    shared = ["-shared", "-fPIC", "-fvisibility=hidden", "-pthread", f"-I{runtime.INCLUDE}"]
    subprocess.run([*gcc, *shared, *home.glob("c/*.c"), "-o", library, "-ldl"], check=True)
    source = Path(__file__).with_name("comgr_host.c")
    subprocess.run([*gcc, source, library, "-o", directory / "host", "-ldl"], check=True)
    return directory / "host"


@pytest.fixture
def call(host, tmp_path):
    def call(data=OBJECT, source=B0, target=A0, *, scope="local", kind=EXECUTABLE, options=(), **variables):
        (tmp_path / "in.co").write_bytes(data)
        output = tmp_path / "out.co"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HOTSWAP_")}
        environment |= {"HOTSWAP_CACHE_DIR": str(host.parent / "cache"), "HOTSWAP_PYTHON": sys.executable}
        command = [host, scope, tmp_path / "in.co", output, source, target, *map(str, (kind, *options))]
        done = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return Outcome(done.stdout.strip(), output.read_bytes() if output.exists() else None, done.stderr)

    return call


@pytest.mark.parametrize(
    "arguments",
    [
        {"scope": "local"},
        {"scope": "global"},
        {"source": PLAIN, "target": PLAIN},
        {"source": f"{B0}:sramecc+", "target": f"{PLAIN}:xnack-:gfx1250-b0-specific-"},
        {"options": (16, 0)},
        {"options": (24, STRICT_MODE)},
    ],
)
def test_b0_to_a0_rewrites_with_trampolines(call, arguments):
    expected = hotswap.rewrite(OBJECT, placement="trampoline", policy="cautious").data
    assert expected != OBJECT
    assert call(**arguments)[:2] == ("SUCCESS", expected)


def test_entry_trampolines_flag_adds_the_prologue(call):
    data = support.build("s_endpgm")
    expected = hotswap.rewrite(
        data, placement="trampoline", policy="cautious", enable=["entry-prologue"]
    ).data
    assert expected != hotswap.rewrite(data, placement="trampoline", policy="cautious").data
    assert call(data, options=(16, ENTRY_TRAMPOLINES))[:2] == ("SUCCESS", expected)


@pytest.mark.parametrize(("source", "target"), [(B0, B0), (A0, B0), (A0, PLAIN), (GFX1251, GFX1251)])
def test_pair_that_selects_no_work_copies_without_parsing(call, source, target):
    assert call(b"not ELF", source, target) == ("SUCCESS", b"not ELF", "")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"source": "null"}, "null"),
        ({"source": "gfx1250"}, "ISA name"),
        ({"source": f"{PLAIN}0"}, "ISA name"),
        ({"source": f"{PLAIN}:xnack"}, "ISA name"),
        ({"source": f"{B0}:gfx1250-b0-specific-"}, "ISA name"),
        ({"target": f"{GFX1251}:gfx1250-b0-specific-"}, "ISA name"),
        ({"target": "amdgpu12.50-amd-amdhsa--gfx1250-strict"}, "ISA name"),
        ({"target": "amdgpu12.50s-amd-amdhsa--gfx1250"}, "ISA name"),
        ({"target": "amdgcn-amd-amdhsa--"}, "ISA name"),
        ({"target": GFX1251}, "processors differ"),
        ({"source": f"{PLAIN}-strict"}, "processors differ"),
        ({"options": (8, 0)}, "options"),
        ({"options": (16, 1 << 40)}, "options"),
        ({"kind": RELOCATABLE}, "kind"),
        ({"data": b""}, "empty"),
        ({"data": b"not ELF"}, "ELF64"),
        ({"data": OBJECT[:200]}, "ELF64"),
        ({"data": OBJECT[:40] + struct.pack("<Q", 2**64 - 64) + OBJECT[48:]}, "ELF64"),
        ({"data": OBJECT.replace(b".text\0", b".txet\0")}, ".text"),
    ],
)
def test_invalid_argument_is_named(call, arguments, reason):
    outcome = call(**arguments)
    assert outcome.status == "INVALID_ARGUMENT"
    assert reason in outcome.err


def test_refusal_is_an_error_that_names_the_instruction(call):
    outcome = call(support.build("s_barrier_signal_isfirst -3\ns_cbranch_scc1 0\ns_endpgm"))
    assert outcome[:2] == ("ERROR", None)
    assert "s_barrier_signal_isfirst" in outcome.err


@pytest.mark.parametrize(
    ("isa", "flags"), [(B0, STRICT_MODE), (B0, ENTRY_TRAMPOLINES), (GFX1251, ENTRY_TRAMPOLINES)]
)
def test_work_that_is_not_for_a0_is_an_error_and_not_a_copy(call, isa, flags):
    outcome = call(OBJECT, isa, isa, options=(16, flags))
    assert outcome[:2] == ("ERROR", None)
    assert "supported" in outcome.err


def test_rewriter_that_cannot_start_is_out_of_resources(call):
    assert call(HOTSWAP_PYTHON="/nonexistent")[:2] == ("OUT_OF_RESOURCES", None)


def test_process_without_comgr_gets_an_error(call):
    outcome = call(scope="none")
    assert outcome.status == "1"
    assert "COMGR is not loaded" in outcome.err


@pytest.mark.parametrize(
    ("source", "target", "processor"),
    [
        ("amdgpu12.50-amd-amdhsa-unknown-gfx1250", "amdgpu12.50-amd-amdhsa--:xnack-", "gfx1250"),
        ("amdgpu12.50-amd-amdhsa--gfx1250", "amdgpu12.50s-amd-amdhsa--gfx1250-strict", "gfx1250-strict"),
        (B0, f"{PLAIN}-strict:xnack-", "gfx1250-strict"),
    ],
)
def test_newer_triples_and_the_strict_target(call, source, target, processor):
    expected = hotswap.rewrite(OBJECT, placement="trampoline", policy="cautious", target=processor).data
    assert call(OBJECT, source, target)[:2] == ("SUCCESS", expected)
