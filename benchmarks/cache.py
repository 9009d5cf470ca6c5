"""Times the C library's cache: a hit against a first miss, and a hit against reading and hashing the object.

Usage: cache.py AITER_OBJECT LARGE_OBJECT. Exits with 1 if a target is missed.
"""

import argparse
import hashlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from hotswap.runtime import binding

LEAST_SPEED_UP, MOST_TIMES_HASHING = 50, 3


def milliseconds(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def measure(path, rounds):
    data = path.read_bytes()

    def load():
        status, _, message = binding.load(data)
        if status:
            sys.exit(f"{path}: {message}")

    def read_and_hash():
        hashlib.sha256(path.read_bytes()).digest()

    miss = milliseconds(load)
    pairs = [(milliseconds(load), milliseconds(read_and_hash)) for _ in range(rounds)]
    hit, peer = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{path.name}, {len(data):,} bytes: miss {miss:.0f} ms, hit {hit:.2f} ms, read and hash {peer:.2f} ms"
    )
    return miss / hit, hit / peer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aiter", type=Path)
    parser.add_argument("large", type=Path)
    parser.add_argument("--rounds", type=int, default=51)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HOTSWAP_CACHE_DIR"] = directory
        speed_up, times = measure(options.aiter, options.rounds)[0], measure(options.large, options.rounds)[1]
    print(f"AITER: a hit is {speed_up:.0f} times as fast as a first miss (target: at least {LEAST_SPEED_UP})")
    print(f"large: a hit takes {times:.2f} times reading and hashing (target: at most {MOST_TIMES_HASHING})")
    return speed_up < LEAST_SPEED_UP or times > MOST_TIMES_HASHING


if __name__ == "__main__":
    sys.exit(main())
