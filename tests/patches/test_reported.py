import subprocess
import sys

from support.trace import assert_kept, kernel, rewritten

BOTH = ["s_get_barrier_state s4, -1", "s_get_barrier_state s5, m0"]


def test_instructions_are_kept():
    assert_kept(BOTH)


def test_each_kind_is_reported_once():
    kinds = sorted(warning.split()[0] for warning in rewritten(BOTH).warnings)
    assert kinds == ["s_get_barrier_state"]


def test_check_warns_and_passes(tmp_path):
    (path := tmp_path / "kernel.co").write_bytes(kernel(BOTH))
    command = [sys.executable, "-m", "hotswap", "scan", "--check", path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("warning:")) == (0, 1)
