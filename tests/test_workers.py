"""Real worker processes, really killed and interrupted."""

import multiprocessing
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import hotswap
from hotswap.api import workers
from support import build
from support.trees import contents

# A worker imports the main script as it starts, so the script can make things happen in it.
KILLED = """
import os, hotswap
from hotswap.api import batch

if __name__ == "__main__":
    def all_in_workers(self, *arguments, real=batch.Batch.__init__, **options):
        real(self, *arguments, **options)
        self._under_way, self._seen_bytes = 1, batch.WORTH_A_PROCESS

    batch.Batch.__init__ = all_in_workers
    for file in hotswap.rewrite_tree("in", "out", jobs=3).failures:
        print(file.path, file.status)
else:
    def dying(data, *arguments, real=batch._rewrite_object):
        if data == open("in/0", "rb").read() and not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), 9)
        return real(data, *arguments)

    batch._rewrite_object = dying
"""
INTERRUPTED_IN_SPAWN = """
import os, signal
from hotswap.api import workers

if __name__ == "__main__":
    print(workers.Pool(1).run(int))
else:
    os.kill(os.getpid(), signal.SIGINT)
"""
INTERRUPTED_IN_FORK = """
import os, signal, sys, hotswap.cli
from hotswap.api.trees import sharing

sharing.SHARE_BYTES, sharing.cores = 1, lambda: 2
os.register_at_fork(after_in_parent=lambda: os.killpg(0, signal.SIGINT))
sys.exit(hotswap.cli.main())
"""
INTERRUPTED_IN_SHUTDOWN = """
import os, signal, sys, hotswap.cli
from concurrent.futures import ProcessPoolExecutor
from hotswap.api.trees import sharing

def shutdown(self, real=ProcessPoolExecutor.shutdown, **options):
    os.killpg(0, signal.SIGINT)
    real(self, **options)
    open("finished", "w").close()

sharing.SHARE_BYTES, sharing.cores, ProcessPoolExecutor.shutdown = 1, lambda: 2, shutdown
sys.exit(hotswap.cli.main())
"""


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")


def script(text, *arguments):
    Path("script.py").write_text(text)
    return subprocess.run(
        [sys.executable, "script.py", *arguments],
        capture_output=True,
        text=True,
        timeout=120,  # so that a hang is a failure
        start_new_session=True,
        # A test run started in the background inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_killed_worker_fails_one_file_and_not_even_its_copy():
    site = "ds_load_2addr_b32 v[2:3], v0 offset1:8\ns_wait_dscnt 0x0\n"
    for name, sites in enumerate([1, 1, 2, 3, 4, 5]):
        Path("in", str(name)).write_bytes(build(f"{site * sites}s_endpgm"))
    done = script(KILLED)
    assert (done.stdout, done.stderr) in [("0 unreadable\n", ""), ("1 unreadable\n", "")]
    expected = {name: hotswap.rewrite(data).data for name, data in contents("in").items()}
    assert contents("out") == expected | {done.stdout[0]: Path("in/0").read_bytes()}


def test_worker_killed_between_tasks_fails_none_and_errors_come_back():
    pool = workers.Pool(1)
    first = pool.run(os.getpid)
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    second = pool.run(os.getpid)
    with pytest.raises(ValueError, match="seven"):
        pool.run(partial(int, "seven"))
    assert first != second == pool.run(os.getpid)
    pool.close()
    assert second not in [child.pid for child in multiprocessing.active_children()]
    with pytest.raises(workers.Closed):
        pool.run(os.getpid)


def test_worker_ignores_ctrl_c_while_it_starts():
    done = script(INTERRUPTED_IN_SPAWN)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0\n", "")


def test_ctrl_c_lets_a_search_finish_stopping_its_processes():
    for name in "ab":
        Path("in", name).write_text("text")
    done = script(INTERRUPTED_IN_SHUTDOWN, "scan", "in")
    assert (done.returncode, done.stderr) == (130, "hotswap: interrupted\n")
    assert Path("finished").exists()


def test_ctrl_c_while_a_search_forks_is_one_line():
    for name in "ab":
        Path("in", name).write_text("text")
    done = script(INTERRUPTED_IN_FORK, "scan", "in")
    assert (done.returncode, done.stderr) == (130, "hotswap: interrupted\n")
