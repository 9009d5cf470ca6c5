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

REQUEST = struct.Struct("=QQ")
# Long enough for a program's loads to share one worker. It then gives its memory back.
IDLE_SECONDS = 30


def end_with_host(connection: socket.socket) -> None:
    """Even in the middle of a rewrite. The host's child could hold the socket open, hence the second test."""
    host, poller = os.getppid(), select.poll()
    poller.register(connection, select.POLLHUP)
    while not poller.poll(1000) and os.getppid() == host:
        pass
    os._exit(0)


def serve(connection: socket.socket, python: str, root: str) -> None:
    from hotswap.errors import BadInput
    from hotswap.runtime import cache, manifest
    from hotswap.runtime.answers import DONE, OUT_OF_RESOURCES, Answer

    def send(answer: Answer) -> None:
        for part in answer.parts():
            connection.sendall(part)

    try:
        build, store = manifest.current(), cache.Cache(root or None, cache.size_limit())
    except BadInput as error:
        send(Answer.failure(OUT_OF_RESOURCES, str(error)))
        return
    store.publish(build, python)
    send(Answer(DONE, b"", build.text))
    reader = connection.makefile("rb")
    while select.select([connection], [], [], IDLE_SECONDS)[0] and (sizes := reader.read(REQUEST.size)):
        options_size, size = REQUEST.unpack(sizes)
        try:
            options, data = os.fsdecode(reader.read(options_size)), reader.read(size)
            if len(data) < size:
                return
            answer = store.rewrite(data, options, build)[0]
        except Exception as error:  # out of memory, or a fault of hotswap's own
            answer = Answer.failure(OUT_OF_RESOURCES, f"the rewriter failed: {error!a}")
        # The manifest may have been removed or damaged since, and then every load would come here.
        store.publish(build, python)
        send(answer)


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
    with suppress(ConnectionError, struct.error):  # the host has gone
        serve(connection, *sys.argv[1:])


if __name__ == "__main__":
    main()
