import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hotswap
import support
from hotswap.cli import progress

HOTSWAP = [sys.executable, "-m", "hotswap"]


def test_version_is_the_projects(run):
    version = tomllib.loads((support.ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run("--version") == (0, f"hotswap {version}\n", "")


@pytest.mark.parametrize(
    "arguments",
    [(), ("frobnicate",), ("scan",), ("rewrite", "in.co", "--in"), ("rewrite", "in.co", "--k128", "halved")],
)
def test_usage_error_is_one_line_and_status_2(run, arguments):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "--help" in err


def test_numpy_is_not_loaded_before_a_command_runs():
    probe = "import sys, hotswap.cli, hotswap.cli.comgr_driver; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "False\n"


def test_closed_pipe_ends_the_command_in_silence():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*HOTSWAP, "disasm", "in.co"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_full_disk_behind_standard_output_is_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*HOTSWAP, "rules"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "hotswap: No space left on device\n")


def test_interrupt_is_one_line():
    os.mkfifo("slow.co")
    child = subprocess.Popen(
        [*HOTSWAP, "rewrite", "slow.co", "-o", "out.co"],
        stderr=subprocess.PIPE,
        # A test run started in the background inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open("slow.co", "wb"):  # Returns once the command has opened its input.
        child.send_signal(signal.SIGINT)
    assert (child.communicate()[1], child.returncode) == (b"hotswap: interrupted\n", 130)


def test_summary_stays_out_of_an_object_sent_to_standard_output():
    done = subprocess.run([*HOTSWAP, "rewrite", "in.co", "-o", "/dev/stdout"], capture_output=True)
    assert done.stdout == hotswap.rewrite(Path("in.co").read_bytes()).data
    assert b"rewrote 3 sites" in done.stderr


def redirected(redirections, *arguments, program=HOTSWAP):
    return subprocess.run(
        ["sh", "-c", f'exec "$@" {redirections}', "sh", *program, *arguments], capture_output=True
    )


@pytest.mark.parametrize("streams", ["2>&-", ">&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_tree_is_rewritten_whatever_becomes_of_its_messages(streams):
    os.mkdir("tree")
    for name in ("in.co", "refused.co"):
        os.link(name, f"tree/{name}")
    done = redirected(streams, "rewrite", "tree", "-o", "out", "--report", "report.json")
    assert (done.returncode, b"Traceback" in done.stderr) == (1, False)
    assert Path("out/in.co").read_bytes() == hotswap.rewrite(Path("in.co").read_bytes()).data
    assert json.loads(Path("report.json").read_text())


@pytest.mark.parametrize("streams", ["2>&-", "2>/dev/full"])
def test_summary_stays_out_of_an_object_without_standard_error(streams):
    done = redirected(streams, "rewrite", "in.co", "-o", "-")
    assert (done.returncode, done.stdout) == (0, hotswap.rewrite(Path("in.co").read_bytes()).data)


@pytest.mark.parametrize(
    ("streams", "source", "output", "message"),
    [
        (">&-", "in.co", "-", b"-: standard output is closed"),
        (">&-", "in.co", "/dev/stdout", b"/dev/stdout: standard output is closed"),
        ("<&-", "-", "out.co", b"-: standard input is closed"),
    ],
)
def test_closed_stream_cannot_carry_an_object(streams, source, output, message):
    done = redirected(streams, "rewrite", source, "-o", output)
    assert (done.returncode, done.stderr) == (2, b"hotswap: " + message + b"\n")


def test_no_file_takes_the_number_of_a_closed_stream():
    probe = "import os, hotswap.cli.process as p; os._exit(p.enter(lambda _: os.open('in.co', os.O_RDONLY)))"
    assert redirected("<&- >&- 2>&-", program=[sys.executable, "-c", probe]).returncode > 2


def test_no_progress_is_shown_once_the_job_has_ended(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    with progress.Progress("rewriting") as shown:
        shown.show(1, 4)
    shown.show(2, 4)
    assert capsys.readouterr().err == "hotswap: rewriting: 25%\n"
