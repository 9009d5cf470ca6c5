"""The process that the C library starts on a miss (c/worker.c). Its standard input is a socket to the host.

Arguments are the path by which it was started, and the cache's root.
"""

import os
import select
import socket
import struct
import sys
import threading
from contextlib import suppress
from importlib import import_module


def end_with_host(connection: socket.socket) -> None:
    """Even in the middle of a rewrite. The host's child could hold the socket open, hence the second test."""
    host, poller = os.getppid(), select.poll()
    poller.register(connection, select.POLLHUP)
    while not poller.poll(1000) and os.getppid() == host:
        pass
    os._exit(0)


def main() -> None:
    os.closerange(3, 1 << 20)  # whatever the host left open, such as its GPU
    os.chdir("/")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    connection = socket.socket(fileno=0)
    threading.Thread(target=end_with_host, args=[connection], daemon=True).start()
    # The library must be served by the package that it came with.
    installation = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
    if installation not in map(os.path.realpath, sys.path):
        sys.path.insert(0, installation)
    # Only now is the path right.
    import_module("hotswap.tuning").tune()
    server = import_module("hotswap.runtime.server")
    with suppress(ConnectionError, struct.error):  # the host has gone
        server.serve(connection, *sys.argv[1:])


if __name__ == "__main__":
    main()
