"""Times loading every *.co under a directory in the real ROCm runtime, on the tests' pretend A0 device.

A load runs from making a reader to freezing its executable. Each round is a fresh process, and the best time
of each object is summed; an empty cache gets one round.
Needs Debian's libhsa-runtime-dev, libdrm-dev and libelf-dev. Exits with 1 if the aim is missed.
"""

import argparse
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np

MOST_TIMES_WITHOUT = 1.5
EXEC = [sys.executable, "-m", "hotswap", "exec", "--"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--reader", choices=["memory", "file"], default="memory")
    options = parser.parse_args()
    paths = sorted(options.directory.resolve().rglob("*.co"))
    if not paths:
        parser.error(f"{options.directory} holds no *.co")
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

    with tempfile.TemporaryDirectory() as name:
        rocr = import_module("support.rocr").Rocr(Path(name))

        def load_all(prefix):
            variables = {"HOTSWAP_CACHE_DIR": f"{name}/cache", "SAVE_IMAGES": "0"}
            loads, err = rocr.run(Path(name), *paths, reader=options.reader, prefix=prefix, **variables)
            if any(load.status for load in loads):
                sys.exit(f"a load failed, so there is nothing to compare\n{err}")
            return [(load.seconds, load.processor_seconds) for load in loads]

        empty = sum(seconds for seconds, _ in load_all(EXEC))
        rounds = [(load_all([]), load_all(EXEC)) for _ in range(options.rounds)]
    (without, without_processor), (full, full_processor) = np.min(rounds, axis=0).sum(axis=1)
    print(f"{len(paths)} objects without the hook: {without:.3f} s")
    print(f"empty cache: {empty:.3f} s, {empty / without:.2f} times as long")
    print(f"full cache: {full:.3f} s, {full / without:.2f} times as long (aim: {MOST_TIMES_WITHOUT})")
    print(f"loading thread's processor time: {without_processor:.3f} s without, {full_processor:.3f} s full")
    return bool(full > MOST_TIMES_WITHOUT * without)


if __name__ == "__main__":
    sys.exit(main())
