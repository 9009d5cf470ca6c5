"""hotswap.h from Python. What goes through here is cached under the very key that a C host will look for."""

import ctypes
from ctypes import POINTER, byref, c_char, c_char_p, c_size_t, c_void_p
from functools import cache

from hotswap.errors import BadInput
from hotswap.runtime import library


@cache
def _library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(library())
    except OSError as error:
        raise BadInput(f"libhotswap.so cannot be loaded: {error}") from error
    results = POINTER(c_void_p), POINTER(c_size_t), POINTER(POINTER(c_char))
    loaded.hotswap_rewrite.argtypes = c_char_p, c_size_t, *results
    loaded.hotswap_free.argtypes, loaded.hotswap_free.restype = [c_void_p], None
    return loaded


def load(data: bytes) -> tuple[int, int, str]:
    """Rewrite as a loader would. Gives the status, the size of the output and the message."""
    output, size, message = c_void_p(), c_size_t(), POINTER(c_char)()
    status = _library().hotswap_rewrite(data, len(data), byref(output), byref(size), byref(message))
    text = ctypes.string_at(message).decode(errors="backslashreplace") if message else ""
    _library().hotswap_free(output)
    _library().hotswap_free(message)
    return status, size.value, text
