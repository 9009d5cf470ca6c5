"""Several threads' misses, which the rule holds until the test lets them go."""

import os

import pytest

from support import build

HOLD = "while not os.path.exists({!r}): time.sleep(0.01)"
PRELUDE = """
import os, sys, time
from concurrent.futures import ThreadPoolExecutor
from hotswap.runtime.binding import load

cores, patchers, go, *paths = sys.argv[1:]
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
inputs = [open(path, "rb").read() for path in paths]
loads = [ThreadPoolExecutor().submit(load, data) for data in inputs]

def wait_for_patchers(count):
    while not os.path.exists(patchers) or len(set(open(patchers))) < count:
        time.sleep(0.01)

def finish():
    open(go, "w").close()
    print(*sorted(each.result()[0] for each in loads))
"""
two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def run(core, cores, sleeps, script):
    go = str(core.directory / "go")
    core.install_rule(HOLD.format(go))
    paths = [core.file(build(f"s_sleep {count}\ns_endpgm"), f"{count}.co") for count in sleeps]
    done = core.run_python("-c", PRELUDE + script, str(cores), core.directory / "patchers", go, *paths)
    assert done.returncode == 0, done.stderr
    core.wait_for(lambda: not core.living_workers())
    return done.stdout.split()


@pytest.mark.parametrize("cores", [1, pytest.param(2, marks=two_cores)])
def test_misses_run_at_once_on_as_many_workers_as_there_are_cores(core, cores):
    assert run(core, cores, [1, 2, 3, 4], f"wait_for_patchers({cores}); finish()") == ["0"] * 4
    assert len(core.workers()) == cores


@two_cores
def test_same_object_takes_one_worker(core):
    assert run(core, 2, [1] * 4, "wait_for_patchers(1); finish()") == ["0"] * 4
    assert len(core.workers()) == len(core.patchers()) == 1


@two_cores
def test_dying_worker_fails_only_its_own_load(core):
    script = "wait_for_patchers(2); os.kill(int(open(patchers).readline()), 9); finish()"
    assert run(core, 2, [1, 2, 3], script) == ["0", "0", "3"]


@two_cores
def test_child_forked_while_every_worker_is_busy_gets_its_own(core):
    script = """
wait_for_patchers(2)
if not (child := os.fork()):
    os._exit(load(b"not an object")[0])
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
finish()
"""
    assert run(core, 2, [1, 2], script) == ["2", "0", "0"]
    assert len(core.workers()) == 3


@two_cores
def test_host_can_exit_while_its_workers_are_busy(core):
    assert run(core, 2, [1, 2, 3], "wait_for_patchers(2); import ctypes; ctypes.CDLL(None).exit(0)") == []
