"""Fuzzes one reader: `python fuzz/run.py READER DIRECTORY [--keep-going] [libFuzzer options]`."""

import argparse
import re
import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hotswap"]):
    from harnesses import HARNESSES

    from hotswap.errors import Error

LIMITS = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=16384", "-max_total_time=300"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("reader", choices=HARNESSES)
    parser.add_argument("directory", type=Path, help="for the corpus and the findings")
    parser.add_argument("--keep-going", action="store_true", help="save each distinct exception and go on")
    arguments, options = parser.parse_known_args()
    exercise, seeds = HARNESSES[arguments.reader]
    corpus = arguments.directory / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        exercise(seed)  # A seed that is refused would leave the reader's depths unvisited.
        (corpus / f"seed-{number}").write_bytes(seed)
    seen = set()

    def test_one(data):
        try:
            exercise(data)
        except Error:
            pass
        except Exception as error:
            if not arguments.keep_going:
                raise
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((each for each in reversed(frames) if "hotswap" in each.filename), frames[-1])
            name = f"finding-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if isinstance(error, AssertionError):
                name += "-" + "-".join(re.findall("[a-z]+", str(error))[-4:])
            if name not in seen:
                seen.add(name)
                (arguments.directory / name).write_bytes(data)
                (arguments.directory / f"{name}.txt").write_text(traceback.format_exc())

    reports = ["-print_final_stats=1", f"-artifact_prefix={arguments.directory}/"]
    atheris.Setup([sys.argv[0], *LIMITS, *reports, *options, str(corpus)], test_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
