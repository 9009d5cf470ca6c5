"""hotswap.h and its worker, from a sanitized C host."""

import hashlib
import os
import random
import signal
import subprocess
import zlib
from pathlib import Path

import pytest

import hotswap
from support import ROOT, build

B0 = ROOT / "fixtures" / "objects" / "reverse.co"
SLEEPS = "s_sleep 1\ns_endpgm"
DONE, REFUSED, BAD_INPUT, OUT_OF_RESOURCES = range(4)


def test_one_worker_serves_many_misses_and_ends_with_its_host(core):
    host = core.start()
    for offset in range(1, 6):
        data = build(f"ds_load_2addr_b32 v[0:1], v2 offset1:{offset}\ns_wait_dscnt 0\ns_endpgm")
        loaded = host.load(core.file(data))
        assert loaded == (DONE, hotswap.rewrite(data).data, "") and loaded.output != data
    assert len(core.workers()) == len(core.living_workers()) == 1
    host.finish()
    assert core.living_workers() == []


@pytest.mark.parametrize("data", [b"", b"not an object"])
def test_bad_input_has_a_reason_and_is_not_cached(core, data):
    loaded = core.load(core.file(data))
    assert (loaded.status, loaded.output, core.entries()) == (BAD_INPUT, b"", [])
    assert loaded.message


def test_unknown_option_is_named(core):
    loaded = core.load(B0, HOTSWAP_OPTIONS="--fast yes")
    assert loaded.status == BAD_INPUT and "HOTSWAP_OPTIONS has --fast" in loaded.message


def test_missing_python_is_named(core):
    loaded = core.load(B0, HOTSWAP_PYTHON=core.directory / "absent")
    assert loaded.status == OUT_OF_RESOURCES and "absent: No such file" in loaded.message


def test_worker_that_dies_gives_an_error_and_is_replaced(core):
    core.install_rule("os._exit(1)")
    host = core.start()
    loaded = host.load(core.file(build(SLEEPS)))
    assert loaded.status == OUT_OF_RESOURCES and "died" in loaded.message
    assert host.load(B0).status == DONE
    host.finish()


def test_idle_worker_that_has_gone_is_replaced_without_an_error(core):
    host = core.start()
    host.load(B0)
    os.kill(*core.living_workers(), signal.SIGKILL)
    assert host.load(core.file(build(SLEEPS))).status == DONE
    host.finish()


def test_worker_that_hangs_gives_an_error_and_is_killed(core):
    core.install_rule("time.sleep(100)")
    host = core.start(HOTSWAP_TIMEOUT="1")
    loaded = host.load(core.file(build(SLEEPS)))
    assert loaded.status == OUT_OF_RESOURCES and "HOTSWAP_TIMEOUT" in loaded.message
    assert core.workers() and not core.living_workers()
    host.finish()


def test_busy_worker_does_not_outlive_a_killed_host(core):
    core.install_rule("time.sleep(100)")
    host = core.start()
    host.send(core.file(build(SLEEPS)))
    assert core.wait_for(core.patchers) == core.living_workers()
    host.kill()
    core.wait_for(lambda: not core.living_workers())


def test_python_host_needs_no_path_and_keeps_its_modules_to_itself(core):
    (core.directory / "numpy.py").write_text("raise SystemExit('a module of the host')")
    script = f"from hotswap.runtime.binding import load; print(load(open({str(B0)!r}, 'rb').read()))"
    done = core.run_python("-c", script, PATH="", PYTHONPATH=core.directory)
    assert done.stdout == f"(0, {len(hotswap.rewrite(B0.read_bytes()).data)}, '')\n", done.stderr


@pytest.mark.parametrize("flags", [[], ["-DHOTSWAP_PORTABLE_SHA"]], ids=["native", "portable"])
def test_digests_agree_with_hashlib_and_zlib(compile_sanitized, tmp_path, flags):
    core = ROOT / "hotswap/runtime/c"
    sources = core / "sha256.c", core / "crc32.c", Path(__file__).with_name("sha256_host.c")
    compile_sanitized(*flags, *sources, "-o", tmp_path / "sha256")
    data, lengths = random.Random(0).randbytes(1 << 20), [*range(260), 65536, 1_000_003]
    digests = subprocess.check_output([tmp_path / "sha256", *map(str, lengths)], input=data).decode().split()
    assert digests[1::2] == [str(zlib.crc32(data[1 : 1 + length], 7)) for length in lengths]
    assert digests[::2] == [hashlib.sha256(data[1 : 1 + length]).hexdigest() for length in lengths]


def test_descriptor_that_the_host_closed_and_reused_is_left_alone(core):
    script = """
import os
from hotswap.runtime.binding import load
load(b"first")
os.closerange(3, 64)
files = [os.open(os.devnull, os.O_RDONLY) for _ in range(8)]
print(load(b"second")[0], all(os.path.samestat(os.fstat(each), os.stat(os.devnull)) for each in files))
"""
    done = core.run_python("-c", script)
    assert done.stdout == "2 True\n", done.stderr


@pytest.mark.parametrize(
    ("error", "words"),
    [("MemoryError()", "out of memory"), ("KeyError(7)", "internal error: KeyError(7) in ")],
)
def test_failure_of_the_rewriter_itself_is_named_and_not_cached(core, error, words):
    with (core.runtime.parent / "rewriter" / "pipeline.py").open("a") as source:
        source.write(f"\ndef Program(*_):\n    raise {error}\n")
    loaded = core.load(B0)
    assert (loaded.status, core.entries()) == (OUT_OF_RESOURCES, [])
    assert loaded.message.startswith(words) and "\n" not in loaded.message
