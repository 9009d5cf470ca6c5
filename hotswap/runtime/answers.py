"""A rewrite as the C library sees it: options in one string, and a status, an output and a message."""

import struct
from typing import NamedTuple

from hotswap.api.objects import rewrite_file
from hotswap.errors import BadInput, Refused, printable
from hotswap.options import from_text

DONE, REFUSED, BAD_INPUT, OUT_OF_RESOURCES = range(4)
HEADER = struct.Struct("=QQQ")
MOST_SITES = 20


class Answer(NamedTuple):
    status: int
    output: bytes = b""
    message: bytes = b""

    @classmethod
    def failure(cls, status: int, reason: str) -> "Answer":
        return cls(status, b"", reason.encode(errors="backslashreplace"))

    def parts(self) -> list[bytes]:
        return [HEADER.pack(self.status, len(self.output), len(self.message)), self.output, self.message]


def answer(data: bytes, options: str) -> Answer:
    try:
        result = rewrite_file(data, from_text(options))
    except Refused as refused:
        lines = [str(site) for site in refused.sites[:MOST_SITES]]
        if len(refused.sites) > MOST_SITES:
            lines.append(f"and {len(refused.sites) - MOST_SITES:,} more")
        return Answer.failure(REFUSED, "\n".join(lines))
    except BadInput as error:
        return Answer.failure(BAD_INPUT, printable(str(error)))
    return Answer(DONE, result.data, "\n".join(result.warnings).encode(errors="backslashreplace"))
