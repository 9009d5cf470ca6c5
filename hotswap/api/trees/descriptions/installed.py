"""The RECORD of an installed Python package: a row for each file, with its path, digest and size."""

import os
from collections.abc import Iterator, Mapping, Sequence

from hotswap.api.trees.descriptions.claim import Claim
from hotswap.containers.archives import record


def is_description(path: str) -> bool:
    return path.endswith(".dist-info/RECORD")


def claims(root: str, path: str, data: bytes) -> Iterator[Claim]:
    packages = os.path.dirname(os.path.dirname(path))
    for row in record.rows(data):
        if row.digest.partition("=")[0] in record.ALGORITHMS:
            target = os.path.normpath(os.path.join(packages, row.path))
            if os.path.isabs(row.path):
                target = os.path.relpath(os.path.realpath(row.path), os.path.realpath(root))
            yield Claim(path, row.path, f"{row.digest},{row.size}", target)


def measure(about: Sequence[Claim], target: bytes) -> Iterator[str]:
    for claim in about:
        found = record.describe(claim.place, [target], claim.text.partition("=")[0])
        text = f"{found.digest},{found.size}"
        yield claim.text if text == claim.text or _row(claim, claim.text).describes([target]) else text


def updated(data: bytes, texts: Mapping[Claim, str]) -> bytes:
    return record.updated(data, {claim.place: _row(claim, text) for claim, text in texts.items()})


def _row(claim: Claim, text: str) -> record.Row:
    return record.Row(claim.place, *text.split(",", 1))
