"""Rewriting at load time: the C library, the worker that it runs, and the cache that they share."""

import os

from hotswap.errors import BadInput

HOME = os.path.dirname(os.path.realpath(__file__))
INCLUDE = os.path.join(HOME, "include")


def library() -> str:
    path = os.path.join(HOME, "libhotswap.so")
    if not os.path.isfile(path):
        raise BadInput("libhotswap.so was not built: install a C compiler, then install hotswap again")
    return path
