"""The worker's side of the conversation with the C library (c/worker.c)."""

import os
import select
import socket
import struct

from hotswap.errors import BadInput, unexpected
from hotswap.runtime import cache, manifest
from hotswap.runtime.answers import DONE, OUT_OF_RESOURCES, Answer

REQUEST = struct.Struct("=QQ")
# Long enough for a program's loads to share one worker. It then gives its memory back.
IDLE_SECONDS = 30


def serve(connection: socket.socket, python: str, root: str) -> None:
    def send(answer: Answer) -> None:
        for part in answer.parts():
            connection.sendall(part)

    try:
        build, store = manifest.current(python), cache.Cache(root or None, cache.size_limit())
    except Exception as error:
        send(
            Answer.failure(OUT_OF_RESOURCES, str(error) if isinstance(error, BadInput) else unexpected(error))
        )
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
            answer = Answer.failure(OUT_OF_RESOURCES, unexpected(error))
        # The manifest may have been removed or damaged since, and then every load would come here.
        store.publish(build, python)
        send(answer)
