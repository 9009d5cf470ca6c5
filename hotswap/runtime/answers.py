"""A rewrite as the C library sees it: options in one string, and a status, an output and a message."""

import struct
from typing import Any, NamedTuple

from hotswap.api import rewrite
from hotswap.errors import BadInput, Refused, printable

DONE, REFUSED, BAD_INPUT, OUT_OF_RESOURCES = range(4)
HEADER = struct.Struct("=QQQ")
MOST_SITES = 20
SINGLE, REPEATED = ("placement", "k128", "target"), ("enable", "disable")


class Answer(NamedTuple):
    status: int
    output: bytes = b""
    message: bytes = b""

    @classmethod
    def failure(cls, status: int, reason: str) -> "Answer":
        return cls(status, b"", reason.encode(errors="backslashreplace"))

    def parts(self) -> list[bytes]:
        return [HEADER.pack(self.status, len(self.output), len(self.message)), self.output, self.message]


def parse_options(text: str) -> dict[str, Any]:
    """The options of `hotswap rewrite` that bear on its result, such as `--k128 fused`."""
    words, options = text.replace("=", " ").split(), dict[str, Any]()
    for position in range(0, len(words), 2):
        flag, value = words[position], words[position + 1 : position + 2]
        if not flag.startswith("--") or flag[2:] not in SINGLE + REPEATED or not value:
            known = ", ".join(f"--{name}" for name in SINGLE + REPEATED)
            raise BadInput(f"HOTSWAP_OPTIONS has {printable(flag)}; it takes {known}, each with a value")
        options[flag[2:]] = value[0] if flag[2:] in SINGLE else options.get(flag[2:], []) + value
    return options


def answer(data: bytes, options: str) -> Answer:
    try:
        result = rewrite(data, **parse_options(options))
    except Refused as refused:
        more = [f"and {len(refused.sites) - MOST_SITES:,} more"] * (len(refused.sites) > MOST_SITES)
        return Answer.failure(REFUSED, "\n".join([*map(str, refused.sites[:MOST_SITES]), *more]))
    except BadInput as error:
        return Answer.failure(BAD_INPUT, printable(str(error)))
    return Answer(DONE, result.data, "\n".join(result.warnings).encode(errors="backslashreplace"))
