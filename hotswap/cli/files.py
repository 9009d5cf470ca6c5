"""Reading inputs, and writing outputs whole or not at all."""

import io
import os
import stat
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from hotswap import containers, lazy
from hotswap.atomic_file import AtomicFile, check_unchanged, remove_stale
from hotswap.errors import BadInput
from hotswap.options import Options

MAX_INPUT_BYTES = 8 << 30
PIECE = 1 << 20
LARGE_BYTES = 16 << 20
STANDARD_INPUT, STANDARD_OUTPUT = 0, 1
STANDARD_STREAM = "-"
INPUT_HELP = "a gfx1250 code object, a file or directory that holds some, or - for standard input"

Parts = Sequence[bytes | bytearray | memoryview]


@contextmanager
def about(path: str) -> Iterator[None]:
    """Put `path` in front of the cause of any bad input."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error


@contextmanager
def _accessing(path: str) -> Iterator[None]:
    """As `about`, but a failed file operation is bad input too."""
    try:
        with about(path):
            yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from error


def read(path: str) -> bytes:
    with _accessing(path):
        return _read(path)


def _read(path: str) -> bytes:
    is_named = path != STANDARD_STREAM
    if not is_named and sys.__stdin__ is None:
        raise BadInput("standard input is closed")
    with open(path if is_named else STANDARD_INPUT, "rb", closefd=is_named) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            raise BadInput("a device, not a file")
        size = status.st_size
        if 0 < size <= MAX_INPUT_BYTES and stat.S_ISREG(status.st_mode):
            data = file.read(size)
            if is_named:
                containers.formats.check_whole(path, data)
            return data
        # A pipe has no size, and perhaps no end.
        gathered = io.BytesIO()
        while max(size, gathered.tell()) <= MAX_INPUT_BYTES:
            if not gathered.write(file.read(PIECE)):
                return gathered.getvalue()
        raise BadInput(f"larger than the limit of {MAX_INPUT_BYTES >> 30} GiB")


def read_each(path: str) -> Iterator[tuple[str, bytes | BadInput]]:
    """A file, or each file in a directory that holds code: its path, and its contents or why not."""
    if is_tree(path):
        yield from ((os.path.join(path, inner), data) for inner, data in lazy.walk.code_files(path))
        return
    try:
        yield path, _read(path)
    except BadInput as error:
        yield path, error
    except OSError as error:
        yield path, BadInput(error.strerror or error)


def add_exclude(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="acknowledge the files that match, whatever code they hold (repeatable)",
    )


def is_excluded(path: str, globs: Sequence[str]) -> bool:
    """For a file that is named as an input."""
    return bool(globs) and lazy.audit.Exclusions(globs).match(path, os.path.basename(path))


def is_tree(path: str) -> bool:
    return path != STANDARD_STREAM and os.path.isdir(path)


def is_large(path: str) -> bool:
    return path != STANDARD_STREAM and os.path.isfile(path) and os.path.getsize(path) > LARGE_BYTES


def are_trees(original: str, rewritten: str) -> bool:
    check_one_standard_input([original, rewritten])
    if is_tree(original) != is_tree(rewritten):
        directory, other = (original, rewritten) if is_tree(original) else (rewritten, original)
        raise BadInput(f"{directory}: a directory, but {other} is not one")
    return is_tree(original)


def check_one_standard_input(paths: Sequence[str]) -> None:
    if paths.count(STANDARD_STREAM) > 1:
        raise BadInput("only one input can be standard input")


def same_file(first: str, second: str) -> bool:
    """Whether writing to one path would replace what the other holds, or is about to hold."""
    if STANDARD_STREAM in (first, second):
        return False
    try:
        return os.path.samefile(first, second) and os.path.isfile(first)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def is_standard_output(path: str) -> bool:
    if path == STANDARD_STREAM:
        return True
    try:
        return path != os.devnull and os.path.samestat(os.stat(path), os.fstat(STANDARD_OUTPUT))
    except OSError:
        return False


def write(contents: Mapping[str, bytes | Parts], replaces: Mapping[str, os.stat_result] = {}) -> None:
    """Give each path its content. No file is replaced until all the contents are written.

    A symbolic link is followed. A device, a pipe or standard output is written to, never replaced.
    A path in `replaces` must still be the file with that status, even if it has no new content.
    """
    parts = {path: [each] if isinstance(each, bytes) else each for path, each in contents.items()}
    streams = [path for path in parts if _is_stream(path)]
    drafts = {
        path: AtomicFile(os.path.realpath(path), replaces.get(path)) for path in parts if path not in streams
    }
    for directory in {os.path.dirname(os.path.realpath(path)) for path in (*drafts, *replaces)}:
        remove_stale(directory)
    for path in replaces.keys() - drafts.keys():
        with _accessing(path):
            check_unchanged(os.path.realpath(path), replaces[path])
    with ExitStack() as stack:
        for path, draft in drafts.items():
            with _accessing(path):
                stack.enter_context(draft).write(parts[path], like=_status(path))
        for path in streams:
            with _accessing(path):
                _write_stream(path, parts[path])
        for path in sorted(drafts, key=lambda path: path not in replaces):
            with _accessing(path):
                drafts[path].commit()


def keep_executable(source: str, output: str) -> None:
    """If the source is a program, whoever can read the output can run it."""
    if source == STANDARD_STREAM or _is_stream(output) or same_file(source, output):
        return
    with _accessing(output):
        mode = stat.S_IMODE(os.stat(output).st_mode)
        if missing := os.stat(source).st_mode & (mode & 0o444) >> 2 & ~mode:
            os.chmod(output, mode | missing)


def _is_stream(path: str) -> bool:
    """Directories count too, so that opening one gives the usual error."""
    names_directory = not os.path.basename(path)
    return names_directory or is_standard_output(path) or (os.path.exists(path) and not os.path.isfile(path))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _write_stream(path: str, parts: Parts) -> None:
    if is_standard_output(path):
        if sys.__stdout__ is None:
            raise BadInput("standard output is closed")
        # Opening it again by name would truncate a file that the shell opened for appending.
        sys.stdout.buffer.writelines(parts)
        sys.stdout.buffer.flush()
    else:
        with open(path, "wb") as stream:
            stream.writelines(parts)


def read_object(path: str) -> bytes:
    """Parse an input by itself first, so that an error says which of a command's two is at fault."""
    data = read(path)
    with about(path):
        if not containers.recognises(data) and not lazy.objects.audit_of_unclaimed(data, Options(), ()):
            lazy.elf.CodeObject(data)
    return data
