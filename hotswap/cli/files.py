"""Reading inputs, and writing outputs whole or not at all."""

import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from hotswap.errors import BadInput

MAX_INPUT_BYTES = 2 << 30
STANDARD_OUTPUT = 1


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
    with _accessing(path), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            raise BadInput("a device, not a file")
        if status.st_size <= MAX_INPUT_BYTES:
            # A pipe has no size, and perhaps no end.
            data = file.read(status.st_size or MAX_INPUT_BYTES + 1)
            if len(data) <= MAX_INPUT_BYTES:
                return data
        raise BadInput(f"larger than the limit of {MAX_INPUT_BYTES >> 30} GiB")


def same_file(first: str, second: str) -> bool:
    """Whether writing to one path would replace what the other holds, or is about to hold."""
    try:
        return os.path.samefile(first, second) and os.path.isfile(first)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def is_standard_output(path: str) -> bool:
    try:
        return path != os.devnull and os.path.samestat(os.stat(path), os.fstat(STANDARD_OUTPUT))
    except OSError:
        return False


def write(contents: Mapping[str, bytes]) -> None:
    """Give each path its content. No file is replaced until all the contents are written.

    A symbolic link is followed. A device, a pipe or standard output is written to, never replaced.
    """
    streams = [path for path in contents if _is_stream(path)]
    drafts = {path: _draft_name(path) for path in contents if path not in streams}
    try:
        for path, draft in drafts.items():
            with _accessing(path):
                _write_draft(draft, contents[path], replacing=path)
        for path in streams:
            with _accessing(path):
                _write_stream(path, contents[path])
        for path, draft in drafts.items():
            with _accessing(path):
                os.replace(draft, os.path.realpath(path))
    except BaseException:
        for draft in drafts.values():
            with suppress(OSError):
                os.unlink(draft)
        raise


def _is_stream(path: str) -> bool:
    """Directories count too, so that opening one gives the usual error."""
    names_directory = not os.path.basename(path)
    return names_directory or is_standard_output(path) or (os.path.exists(path) and not os.path.isfile(path))


def _draft_name(path: str) -> str:
    return os.path.join(os.path.dirname(os.path.realpath(path)), f".hotswap-{os.urandom(8).hex()}")


def _write_draft(draft: str, content: bytes, *, replacing: str) -> None:
    try:
        old = os.stat(replacing)
    except FileNotFoundError:
        old = None
    with open(draft, "xb") as file:
        if old:
            with suppress(OSError):  # Only a privileged user may give a file away.
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        file.write(content)
        if old:
            # Otherwise a crash soon after the rename could lose both the old content and the new.
            file.flush()
            os.fsync(file.fileno())


def _write_stream(path: str, content: bytes) -> None:
    if is_standard_output(path):
        # Opening it again by name would truncate a file that the shell opened for appending.
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        with open(path, "wb") as stream:
            stream.write(content)


def read_object(path: str) -> bytes:
    """Parse an input by itself first, so that an error says which of a command's two is at fault."""
    from hotswap import containers
    from hotswap.elf import CodeObject

    data = read(path)
    with about(path):
        if not containers.recognises(data):
            CodeObject(data)
    return data
