import os
import signal
import subprocess
import sys

import pytest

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
    assert environment(library, HSA_TOOLS_LIB="one.so two.so", HSA_HOTSWAP_DISABLE="0") == {
        "PATH": os.defpath,
        "HSA_TOOLS_LIB": f"{library} one.so two.so",
        "HSA_HOTSWAP_DISABLE": "1",
        "HSA_TOOLS_ROCPROFILER_V1_TOOLS": "1",
        "HSA_TOOLS_REPORT_LOAD_FAILURE": "1",
    }


def test_hook_is_named_once(library):
    assert environment(library, HSA_TOOLS_LIB=f"one.so {library}")["HSA_TOOLS_LIB"] == f"one.so {library}"


def test_path_with_a_space_is_quoted(tmp_path):
    library = tmp_path / "two words/libhotswap.so"
    library.parent.mkdir()
    library.touch()
    assert environment(library)["HSA_TOOLS_LIB"] == f'"{library}"'


def test_options_become_variables(library):
    options = ["--k128", "fused", "--stepping", "a0", "--allow-unpatched"]
    found = environment(library, *options, HOTSWAP_OPTIONS="--placement inline")
    assert found["HOTSWAP_OPTIONS"] == "--placement inline --k128 fused"
    assert (found["HOTSWAP_STEPPING"], found["HOTSWAP_ALLOW_UNPATCHED"]) == ("a0", "1")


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
