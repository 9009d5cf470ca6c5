"""Each test gets an installation of its own, which it may upgrade or add rules to, and an empty cache."""

import compileall
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from support import ROOT
from support.requirements import require
from support.rocr import EXEC, SLICE_PADDING, Rocr

RUNTIME = ROOT / "hotswap" / "runtime"
CORE = [
    RUNTIME / "c" / f"{name}.c"
    for name in ("cache", "crc32", "manifest", "rewrite", "settings", "sha256", "worker")
]
STRICT = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{RUNTIME}/include", f"-I{RUNTIME}/c"]
SANITIZED = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
RULE = """
import os, time
from hotswap.plugin import op, rule

@rule("no-sleep", opcodes="s_sleep", summary="Removes s_sleep", exact=True, evidence="A test")
def patch(site):
    with open({log!r}, "a") as log:
        print(os.getpid(), file=log)
    {action}
    return [op.s_nop(0)]
"""


class Loaded(NamedTuple):
    status: int
    output: bytes
    message: str


class Host(subprocess.Popen):
    def send(self, path):
        print(path, file=self.stdin, flush=True)

    def receive(self):
        status, output, message = self.stdout.readline().removesuffix("\n").split(" ", 2)
        return Loaded(int(status), bytes.fromhex(output), message)

    def load(self, path):
        self.send(path)
        return self.receive()

    def finish(self):
        self.stdin.close()
        assert self.wait(30) == 0


class Installation:
    def __init__(self, template, directory):
        self.directory, self.site, self.cache = directory, directory / "site", directory / "cache"
        self.runtime, self.hosts = self.site / "hotswap" / "runtime", []
        shutil.copytree(template, self.site)
        self.python = directory / "python"
        log, python = shlex.quote(str(directory / "workers")), shlex.quote(sys.executable)
        self.python.write_text(f'#!/bin/sh\necho $$ >> {log}\nexec {python} "$@"\n')
        self.python.chmod(0o755)
        self.environment = {"PATH": "", "HOTSWAP_CACHE_DIR": self.cache, "HOTSWAP_PYTHON": self.python}

    def start(self, threads=1, **environment):
        command, pipe = [self.runtime / "host", str(threads)], subprocess.PIPE
        self.hosts.append(
            Host(command, stdin=pipe, stdout=pipe, text=True, env=self.environment | environment)
        )
        return self.hosts[-1]

    def load(self, path, **environment):
        """In a new process."""
        host = self.start(**environment)
        loaded = host.load(path)
        host.finish()
        return loaded

    def run_python(self, *arguments, **environment):
        command, environment = [sys.executable, *arguments], self.environment | environment
        return subprocess.run(
            command, cwd=self.site, env=environment, capture_output=True, text=True, timeout=60
        )

    def file(self, data, name="input.co"):
        (self.directory / name).write_bytes(data)
        return self.directory / name

    def install_rule(self, action="pass"):
        """It replaces s_sleep, and is recorded in `patchers` each time."""
        (self.site / "extra.py").write_text(RULE.format(log=str(self.directory / "patchers"), action=action))
        compileall.compile_file(self.site / "extra.py", quiet=1)
        (info := self.site / "extra-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: extra\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[hotswap.rules]\nextra = extra:patch\n")

    def _logged(self, name):
        log = self.directory / name
        return list(map(int, log.read_text().split())) if log.exists() else []

    def workers(self):
        return self._logged("workers")

    def patchers(self):
        return self._logged("patchers")

    def living_workers(self):
        return [pid for pid in self.workers() if str(self.runtime).encode() in _command_line(pid)]

    def entries(self):
        return sorted(self.cache.glob("v1/*.entry"))

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 30
        while not (value := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return value


def _command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


@pytest.fixture(scope="session")
def compile_sanitized():
    require("c", "sanitizers")
    return lambda *arguments: subprocess.run(["cc", *STRICT, *SANITIZED, *arguments], check=True)


@pytest.fixture(scope="session")
def core_template(tmp_path_factory, compile_sanitized):
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "hotswap", site / "hotswap", ignore=shutil.ignore_patterns("*.so"))
    shutil.copytree(ROOT / "patches", site / "hotswap" / "patches")
    runtime = site / "hotswap" / "runtime"
    with subprocess.Popen(
        ["cc", *STRICT, "-shared", "-fPIC", *CORE, "-ldl", "-o", runtime / "libhotswap.so"]
    ):
        # The library finds its worker beside the file that it is linked into.
        compile_sanitized(*CORE, Path(__file__).with_name("library_host.c"), "-ldl", "-o", runtime / "host")
    compileall.compile_dir(site, quiet=1)
    return site


@pytest.fixture
def core(core_template, tmp_path):
    installation = Installation(core_template, tmp_path.resolve())
    yield installation
    for host in installation.hosts:
        with host:
            host.kill()
    shutil.rmtree(installation.site)


@pytest.fixture(scope="session")
def rocr(tmp_path_factory):
    require("device", "library")
    return Rocr(tmp_path_factory.mktemp("rocr"))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def load_objects(rocr, cache, tmp_path):
    """Loads objects in the real runtime, under `hotswap exec` with these options."""

    def run(*objects, options=(), **settings):
        padding = SLICE_PADDING if "slice" in settings.get("reader", "") else b""
        paths = [tmp_path / f"{index}.co" for index in range(len(objects))]
        for path, data in zip(paths, objects, strict=True):
            path.write_bytes(padding + data + padding)
        defaults = {"prefix": [*EXEC, *options, "--"], "HOTSWAP_CACHE_DIR": cache}
        return rocr.run(tmp_path, *paths, **defaults | settings)

    return run
