"""The HSA tool under the sanitizers, driven through the real API table by a stand-in for the runtime.

This is for what the real runtime (test_rocr.py) cannot be made to do: other agents, other tables, and misuse.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import hotswap
import support
from hotswap import runtime
from support.requirements import HSA_FLAGS, require

pytestmark = pytest.mark.needs("c++", "hsa")

HERE, HOME = Path(__file__).parent, Path(runtime.HOME)
STRICT = ["-g", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
CXX = ["g++", *HSA_FLAGS]
A0, B0, UNREADABLE = "gfx1250/0", "gfx1250/1", "gfx1250/none"
INVALID_AGENT, OUT_OF_RESOURCES = 0x1004, 0x1008
INVALID_CODE_OBJECT, INVALID_READER = 0x1010, 0x1021
PADDING = bytes(100)

ORIGINAL = support.build("ds_load_2addr_b32 v[2:3], v0 offset1:8\ns_wait_dscnt 0x0\ns_endpgm")
REFUSED = support.build("v_cvt_scale_pk8_f16_fp8 v[4:7], v[0:1], v2 scale_sel:8\ns_endpgm")


class Outcome(NamedTuple):
    statuses: list
    received: list
    err: str


@pytest.fixture(scope="module")
def rewritten():
    data = hotswap.rewrite(ORIGINAL).data
    assert data != ORIGINAL
    return data


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    require("c", "sanitizers")
    directory = tmp_path_factory.mktemp("hsa")
    (directory / "worker.py").symlink_to(HOME / "worker.py")
    library = ["gcc", "-std=gnu11", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wl,-z,nodelete"]
    commands = [
        [*library, *STRICT, f"-I{HOME}/include", *HOME.glob("c/*.c"), "-ldl", "-o", "libhotswap.so"],
        [*CXX, *STRICT, HERE / "hsa_host.cpp", "-ldl", "-o", "host"],
    ]
    builds = [subprocess.Popen(command, cwd=directory) for command in commands]
    assert [build.wait() for build in builds] == [0, 0]
    return directory


@pytest.fixture
def load(built, tmp_path):
    def run(scenario, *agents, data=ORIGINAL, name="object.co", exit_status=0, **variables):
        (tmp_path / name).write_bytes(PADDING + data + PADDING if "slice" in scenario else data)
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HOTSWAP_")}
        environment |= {"HOTSWAP_CACHE_DIR": str(built / "cache"), "HOTSWAP_PYTHON": sys.executable}
        environment |= {f"HOTSWAP_{key.upper()}": value for key, value in variables.items()}
        command = [built / "host", built / "libhotswap.so", scenario, name, *agents]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == exit_status, done.stderr
        paths = [tmp_path / f"received-{agent}" for agent in range(len(agents))]
        received = [path.read_bytes() if path.exists() else None for path in paths]
        return Outcome(list(map(int, done.stdout.split())), received, done.stderr)

    return run


def test_table_layout_matches_the_real_headers():
    done = subprocess.run([*CXX, "-fsyntax-only", f"-I{HOME}/c", HERE / "hsa_layout.cpp"])
    assert done.returncode == 0


@pytest.mark.parametrize("reader", ["memory", "image"])
def test_agents_are_told_apart_by_name_and_revision(load, rewritten, reader):
    outcome = load(reader, B0, A0, "gfx950/0", "gfx1251/0", "gfx1250:xnack-/0")
    assert outcome == ([0] * 5, [ORIGINAL, rewritten, ORIGINAL, ORIGINAL, rewritten], "")


@pytest.mark.parametrize("reader", ["memory", "file"])
@pytest.mark.parametrize(
    "data", [ORIGINAL[:48] + b"\x4f" + ORIGINAL[49:], b"not ELF"], ids=["gfx950", "text"]
)
def test_other_targets_pass_through(load, reader, data):
    assert load(reader, A0, data=data) == ([0], [data], "")


def test_strict_agent_gets_a_strict_object(load):
    assert load("memory", "gfx1250-strict/0").received[0][48] == 0xEB


def test_strict_agent_gets_its_machine_number_in_an_object_that_needs_nothing_else(load):
    assert load("memory", "gfx1250-strict/0", data=support.build("s_endpgm")).received[0][48] == 0xEB


def test_override_decides_for_gfx1250_agents_only(load, rewritten):
    outcome = load("memory", B0, UNREADABLE, "gfx950/0", stepping="A0")
    assert outcome.received == [rewritten, rewritten, ORIGINAL]


def test_refusal_fails_the_load_and_says_why(load):
    statuses, received, err = load("slice", A0, B0, data=REFUSED, name="new\nline.co")
    assert (statuses, received) == ([INVALID_CODE_OBJECT, 0], [None, REFUSED])
    with pytest.raises(hotswap.Refused) as refusal:
        hotswap.rewrite(REFUSED)
    digest, reason = hashlib.sha256(REFUSED).hexdigest()[:16], refusal.value.sites[0].reason
    for part in ("new?line.co at offset 100", digest, "v_cvt_scale_pk8_f16_fp8", reason):
        assert part in err


def test_zero_does_not_allow_an_unpatched_object(load):
    assert load("memory", A0, data=REFUSED, allow_unpatched="0").received == [None]


@pytest.mark.parametrize(
    ("scenario", "agent", "variables", "status", "cause"),
    [
        ("memory", UNREADABLE, {}, INVALID_AGENT, "HOTSWAP_STEPPING"),
        ("unseen", A0, {}, INVALID_READER, "reader is unknown"),
        ("memory", A0, {"options": "--wrong"}, INVALID_CODE_OBJECT, "--wrong"),
        ("memory", A0, {"python": "/bin/false"}, OUT_OF_RESOURCES, "cannot load"),
    ],
)
def test_doubt_fails_the_load(load, scenario, agent, variables, status, cause, tmp_path):
    statuses, received, err = load(scenario, agent, cache_dir=str(tmp_path / "cache"), **variables)
    assert (statuses, received, cause in err) == ([status], [None], True)


@pytest.mark.parametrize("scenario", ["program", "unseen"])
def test_nothing_is_in_doubt_without_an_a0(load, scenario):
    assert load(scenario, B0) == ([0], [ORIGINAL], "")


def test_reader_may_be_destroyed_during_a_load(load, rewritten):
    assert load("destroyed", A0) == ([0], [rewritten], "")


def test_memory_is_judged_by_what_it_holds_at_the_load(load, rewritten):
    """The runtime reads it only then."""
    assert load("filled-late", A0) == ([0], [rewritten], "")


def test_environment_is_read_once(load, rewritten):
    assert load("late-variable", A0) == ([0], [rewritten], "")


@pytest.mark.parametrize("scenario", ["unloaded", "later-tool", "twice"])
def test_unloading_restores_its_own_entries_and_keeps_the_bytes(load, rewritten, scenario):
    assert load(scenario, A0) == ([0], [rewritten], "")


@pytest.mark.parametrize(
    ("scenario", "stepping", "cause"),
    [("short-table", "", "API table"), ("future-table", "", "API table"), ("memory", "A1", "STEPPING")],
)
def test_program_is_stopped_if_the_hook_cannot_work(load, scenario, stepping, cause):
    assert cause in load(scenario, A0, stepping=stepping, exit_status=2).err
