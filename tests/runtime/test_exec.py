import os
import signal
import subprocess
import sys

import pytest

from hotswap.runtime.programs import why_hook_may_be_lost

# The package's directory is replaced, so that these tests do not depend on a C compiler.
START = "import sys, hotswap.cli, hotswap.runtime as r; r.HOME = sys.argv.pop(1); exit(hotswap.cli.main())"


@pytest.fixture
def library(tmp_path):
    (tmp_path / "libhotswap.so").touch()
    return tmp_path / "libhotswap.so"


def start(library, *arguments, **variables):
    command = [sys.executable, "-c", START, library.parent, "exec", *arguments]
    environment = {"PATH": os.defpath, **variables}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True)


def run(library, *arguments, **variables):
    process = start(library, *arguments, **variables)
    out, err = process.communicate()
    return process.returncode, out, err


def environment(library, *options, **variables):
    out = run(library, *options, "--", "env", **variables)[1]
    return dict(line.split("=", 1) for line in out.splitlines())


def test_environment_gains_the_hook_and_nothing_else(library):
    assert environment(
        library, HSA_TOOLS_LIB="one.so two.so", HSA_HOTSWAP_DISABLE="0", HSA_HOTSWAP_ENABLE="1"
    ) == {
        "PATH": os.defpath,
        "HSA_TOOLS_LIB": f"{library} one.so two.so",
        "HSA_HOTSWAP_DISABLE": "1",
        "HSA_DISABLE_GFX12_STRICT": "1",
        "HSA_TOOLS_ROCPROFILER_V1_TOOLS": "1",
        "HSA_TOOLS_REPORT_LOAD_FAILURE": "1",
    }


def test_strict_naming_is_left_to_the_user_who_asks(library):
    assert environment(library, HSA_DISABLE_GFX12_STRICT="0")["HSA_DISABLE_GFX12_STRICT"] == "0"
    assert "HSA_DISABLE_GFX12_STRICT" not in environment(library, "--keep-strict")


def test_command_that_drops_the_hook_runs_with_a_warning(library):
    status, out, err = run(library, "--", "env", "HSA_TOOLS_LIB=other.so", "echo", "ran")
    assert (status, out) == (0, "ran\n")
    assert "warning: the command replaces HSA_TOOLS_LIB" in err


@pytest.mark.parametrize(
    ("line", "drops"),
    [
        ("export HSA_TOOLS_LIB=profiler.so", True),
        ("HSA_TOOLS_LIB=$MY_HSA_TOOLS_LIB program", True),
        ("unset HSA_TOOLS_LIB", True),
        ("env -u HSA_TOOLS_LIB program", True),
        ('export HSA_TOOLS_LIB="${HSA_TOOLS_LIB} profiler.so"', False),
        ("HSA_TOOLS_LIB=profiler.so hotswap exec -- program", False),
        ("MY_HSA_TOOLS_LIB=profiler.so", False),
        ("# HSA_TOOLS_LIB=profiler.so", False),
    ],
)
def test_script_that_drops_the_hook_is_noticed(tmp_path, line, drops):
    (tmp_path / "wrapper").write_text(f"#!/bin/sh\n{line}\n")
    (tmp_path / "wrapper").chmod(0o700)
    reason = why_hook_may_be_lost(["wrapper"], {"PATH": str(tmp_path)})
    assert reason == (f"{tmp_path}/wrapper replaces HSA_TOOLS_LIB, which names the hook" if drops else None)


@pytest.mark.parametrize(
    ("mode", "attributes", "cause"),
    [(0o4700, [], "is setuid"), (0o2710, [], "is setgid"), (0o700, ["security.capability"], "capabilities")],
)
def test_privileged_program_is_noticed(tmp_path, monkeypatch, mode, attributes, cause):
    """Only root could make a real one, so an empty file is looked at as if by another user."""
    program = tmp_path / "program"
    program.touch()
    program.chmod(mode)
    assert why_hook_may_be_lost([str(program)], {}) is None
    monkeypatch.setattr(os, "getuid", lambda: program.stat().st_uid + 1)
    monkeypatch.setattr(os, "getgid", lambda: program.stat().st_gid + 1)
    monkeypatch.setattr(os, "listxattr", lambda _: attributes)
    assert cause in why_hook_may_be_lost([str(program)], {})


def test_hook_is_named_once(library):
    assert environment(library, HSA_TOOLS_LIB=f"one.so {library}")["HSA_TOOLS_LIB"] == f"one.so {library}"


def test_path_with_a_space_is_quoted(tmp_path):
    library = tmp_path / "two words/libhotswap.so"
    library.parent.mkdir()
    library.touch()
    assert environment(library)["HSA_TOOLS_LIB"] == f'"{library}"'


def test_options_become_variables(library):
    options = ["--k128", "fused", "--stepping", "a0", "--allow-unpatched", "--report-b0"]
    found = environment(library, *options, HOTSWAP_OPTIONS="--placement inline")
    assert found["HOTSWAP_OPTIONS"] == "--placement inline --k128 fused"
    assert (found["HOTSWAP_STEPPING"], found["HOTSWAP_ALLOW_UNPATCHED"]) == ("a0", "1")
    assert found["HOTSWAP_REPORT_B0"] == "1"


def test_arguments_and_exit_status_pass_through(library):
    script = 'echo "$@"; exit 7'
    assert run(library, "--", "sh", "-c", script, "sh", "--", "--help") == (7, "-- --help\n", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE])
def test_signals_reach_the_program(library, number):
    with start(library, "--", "sh", "-c", "echo ready; exec sleep 10") as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == -number


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--"], 2, "say what to run"),
        (["--", "no-such-program"], 127, "no-such-program"),
        (["--", "/"], 126, "cannot run /"),
        (["--disable", "no-such-rule", "--", "true"], 2, "no rule is called"),
    ],
)
def test_bad_usage_is_explained(library, arguments, status, cause):
    found, _, err = run(library, *arguments)
    assert (found, cause in err) == (status, True)


def test_program_is_not_run_without_the_library(tmp_path):
    status, out, err = run(tmp_path / "libhotswap.so", "--", "echo", "ran")
    assert (status, out, "C compiler" in err) == (2, "", True)
