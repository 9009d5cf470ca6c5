"""What a pseudo-terminal gets, and what a pipe does not."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import support

GEMM = "_ZN4blas4gemmIfLi64EEEvPT_"
COLOUR = re.compile(r"\x1b\[(\d+;)*(3\d|9\d)[;m]")
WITHOUT_DELAY = (
    "import sys; from hotswap.cli import main, progress; progress.QUIET_SECONDS = 0; sys.exit(main())"
)


@pytest.fixture(autouse=True)
def objects(directory, run, monkeypatch):
    for name in "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    site = "ds_load_2addr_b32 v[2:3], v0 offset1:8\ns_wait_dscnt 0x0\ns_endpgm\n"
    data = support.build(f".kernel {GEMM}\n{site}.kernel XXXXXXXXXXXXXX\n{site}")
    Path("in.co").write_bytes(data.replace(b"XXXXXXXXXXXXXX", b"[/b]:cat:\x1b[31m"))
    assert run("rewrite", "in.co", "-o", "out.co").status == 0


def on_terminal(command):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-c", WITHOUT_DELAY, *command.split()]
    with subprocess.Popen(arguments, stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with EIO.
            while part := os.read(ours, 1 << 16):
                shown += part
    os.close(ours)
    assert child.returncode == 0, shown
    return shown.decode()


@pytest.mark.parametrize("command", ["scan in.co clean.co", "disasm in.co", "diff in.co out.co"])
def test_names_are_short_on_a_terminal_and_stay_text(command):
    shown = on_terminal(command)
    assert "blas::gemm<float, 64>" in shown and GEMM not in shown
    assert "[/b]:cat:\\x1b[31m" in shown
    assert ("───" in shown) == command.startswith("scan")


@pytest.mark.parametrize("command", ["scan in.co clean.co", "diff in.co out.co"])
def test_no_color_is_honoured(command, monkeypatch):
    assert COLOUR.search(on_terminal(command))
    monkeypatch.setenv("NO_COLOR", "1")
    assert not COLOUR.search(on_terminal(command))


@pytest.mark.parametrize("command", ["scan in.co clean.co", "disasm in.co", "diff in.co out.co"])
def test_pipe_gets_plain_text_and_whole_symbols(run, command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    out = run(*command.split()).out
    assert GEMM in out and out.isascii() and "\x1b" not in out


def test_refusal_has_the_short_name():
    block16 = "v_cvt_scale_pk8_f16_fp8 v[4:7], v[0:1], v2 scale_sel:8"
    Path("refused.co").write_bytes(support.build(f".kernel {GEMM}\n{block16}\ns_endpgm"))
    assert "blas::gemm<float, 64> at 0x" in on_terminal("scan refused.co")


def test_progress_bar_is_erased_before_the_result():
    Path("tree").mkdir()
    Path("in.co").rename("tree/in.co")
    bar, _, result = on_terminal("rewrite tree --in-place").rpartition("\x1b[2K")
    assert "rewriting" in bar and "━" in bar
    assert "tree: 1 rewritten" in result and "━" not in result
