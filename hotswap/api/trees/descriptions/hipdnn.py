"""hipDNN's JSON descriptors, which give the SHA-256 of objects in a kpack archive. Its loader checks them."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from hotswap.api.trees.descriptions.claim import Claim
from hotswap.containers.stores import kpack

DIGEST = re.compile(rb'"sha256"\s*:\s*"([0-9a-fA-F]{64})"')


def is_description(path: str) -> bool:
    return path.endswith(".json")


def claims(root: str, path: str, data: bytes) -> Iterator[Claim]:
    if b'"toc_key"' not in data:
        return
    # The parser gives no positions, so each digest is first swapped for its number.
    digests, numbers = list(DIGEST.finditer(data)), count()
    try:
        pending = [(json.loads(DIGEST.sub(lambda _: b'"sha256": "#%d"' % next(numbers), data)), "")]
    except (ValueError, RecursionError):
        return  # Nor can hipDNN read it.
    numbered = {f"#{number}": digest for number, digest in enumerate(digests)}
    while pending:
        node, library = pending.pop()
        if isinstance(node, list):
            pending += ((child, library) for child in node)
        elif isinstance(node, dict):
            library = str(node.get("library", library))
            pending += ((child, library) for child in node.values())
            digest, key = numbered.get(str(node.get("sha256"))), node.get("toc_key")
            if digest and isinstance(key, str) and key and library and library.isprintable():
                archive = os.path.realpath(os.path.join(root, os.path.dirname(path), library))
                target = os.path.relpath(archive, os.path.realpath(root))
                yield Claim(path, str(digest.start()), digest[1].decode(), target, key)


def measure(about: Sequence[Claim], target: bytes) -> Iterator[str]:
    archive = kpack.Kpack(target) if target.startswith(kpack.MAGIC) else None
    for claim in about:
        ordinal = archive.gfx1250_ordinal(claim.entry) if archive else None
        if archive is None or ordinal is None:
            yield claim.text  # It is about nothing that a rewrite changes.
        else:
            digest = hashlib.sha256(archive.read(ordinal)).hexdigest()
            yield claim.text if digest == claim.text.lower() else digest


def updated(data: bytes, texts: Mapping[Claim, str]) -> bytes:
    new = {claim.place: text.encode() for claim, text in texts.items()}
    return DIGEST.sub(lambda old: old[0].replace(old[1], new.get(str(old.start()), old[1])), data)
