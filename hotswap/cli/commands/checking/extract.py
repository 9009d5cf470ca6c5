"""Write out each gfx1250 code object of a file or directory."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from hotswap import lazy
from hotswap.atomic_file import AtomicFile, remove_stale
from hotswap.cli import files, process
from hotswap.errors import BadInput, printable

LONGEST_LABEL = 120  # Encrypted file systems allow a name as few as 143 bytes.

EXAMPLES = ["hotswap extract libkernels.so -o objects"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=files.INPUT_HELP)
    parser.add_argument(
        "-o", "--output", metavar="DIR", required=True, help="the directory to write in, which may be new"
    )


def run(options: Namespace) -> int:
    if options.output in ("", files.STANDARD_STREAM):
        raise BadInput("the output must be a directory")
    remove_stale(options.output)
    failures: list[str] = []
    number = 0
    for number, (path, place, contents) in enumerate(_objects(options.input, failures), 1):
        inner = os.path.relpath(path, options.input) if path != options.input else os.path.basename(path)
        name = _file_name(number, f"{inner} {place}")
        _write_new(options.output, name, contents)
        source = f"{path}: {place}" if place else path
        print(printable(f"{os.path.join(options.output, name)}: from {source}"))
    if not number and not failures:
        print("no gfx1250 code found")
    return process.BAD_INPUT if failures else process.DONE


def _objects(root: str, failures: list[str]) -> Iterator[tuple[str, str, bytes]]:
    """Each object's file, place and bytes. A bad file is named and listed, and does not stop the others."""

    def fail(path: str, error: BadInput) -> None:
        process.complain(f"{path}: {error}")
        failures.append(path)

    for path, data in _files(root):
        try:
            if isinstance(data, BadInput):
                raise data
            for place, contents in lazy.extraction.objects(data):
                if isinstance(contents, BadInput):
                    fail(path, contents)
                else:
                    yield path, place, contents
        except BadInput as error:
            fail(path, error)


def _files(root: str) -> Iterator[tuple[str, bytes | BadInput]]:
    if not files.is_tree(root):
        return files.read_each(root)
    return ((os.path.join(root, inner), data) for inner, data in lazy.extraction.files(root))


def _file_name(number: int, source: str) -> str:
    """The number alone makes it unique. The label is for people, and its end says the most."""
    label = re.sub(r"[^A-Za-z0-9_-]+", "_", source)[-LONGEST_LABEL:].strip("_-")
    return f"{number:04}-{label or 'object'}.co"


def _write_new(directory: str, name: str, contents: bytes) -> None:
    path = os.path.join(directory, name)
    if os.path.lexists(path):
        raise BadInput(f"{path} already exists; remove it, or extract into another directory")
    try:
        os.makedirs(directory, exist_ok=True)
        with AtomicFile(path) as draft:
            draft.write([contents], like=None)
            draft.commit()
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from error
