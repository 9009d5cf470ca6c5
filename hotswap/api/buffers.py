"""What the library takes as a file's contents."""

from mmap import mmap

from hotswap.errors import BadInput


def check(data: object) -> None:
    if not isinstance(data, bytes | bytearray | memoryview | mmap):
        raise BadInput(f"the input must be given as bytes, not as {type(data).__name__}")
    try:
        memoryview(data).release()
    except ValueError as error:  # closed or released
        raise BadInput(f"the input cannot be read: {error}") from error


def snapshot(data: bytes) -> bytes:
    """The caller may change or close its buffer while a result is in use. `bytes` itself is not copied."""
    check(data)
    return bytes(data)
