"""Runs `tests/runtime/rocr_host.c` under Debian's ROCm runtime, on the pretend device."""

import json
import subprocess
import sys
from typing import NamedTuple

from support.device import A0, FLAGS, SOURCES, Device

EXEC = [sys.executable, "-m", "hotswap", "exec"]
SLICE_PADDING = bytes(100)  # what the host skips at each end of a file, to read a slice


class Load(NamedTuple):
    """One load of one object on one GPU. What follows the times is known only if it succeeded."""

    status: int
    seconds: float
    processor_seconds: float  # of the loading thread
    image: bytes | None = None  # the device's memory, from `base` on
    base: int | None = None
    delta: int | None = None  # what the loader added to the file's addresses
    uri: str | None = None
    descriptors: list | None = None


class Run(NamedTuple):
    loads: list
    err: str


class Rocr:
    def __init__(self, directory):
        self.device, self.host = Device(directory), directory / "host"
        source = SOURCES.parent / "rocr_host.c"
        subprocess.run(["gcc", *FLAGS, source, "-lhsa-runtime64", "-o", self.host], check=True)

    def run(
        self, directory, *paths, gpus=(A0,), reader="memory", threads=1, starts=1, prefix=(), **variables
    ):
        """`prefix` is a command that starts the program, such as `hotswap exec`."""
        command = [*prefix, self.host, reader, str(threads), str(starts), *paths]
        environment = self.device.environment(*gpus) | {"SAVE_IMAGES": "1"} | variables
        done = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr
        loads = [json.loads(line) for line in done.stdout.splitlines()]
        for load in loads:
            if "image" in load:
                load["image"] = (directory / load["image"]).read_bytes()
        # libhsakmt says this when the device denies it a semaphore.
        err = done.stderr.replace("Profiling of privileged blocks is not available.\n", "")
        return Run([Load(**load) for load in loads], err)
