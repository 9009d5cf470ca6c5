"""Packages that record their files' digests where a rewrite does not follow. They are refused."""

import re
from collections.abc import Iterable, Sequence

from hotswap.containers.base import Unmovable
from hotswap.errors import printable

LAYER = re.compile(r"(.*/)?(blobs/sha\d+/[0-9a-f]{64,}|[0-9a-f]{64}(/layer)?\.tar(\.\w+)?)")
# A member that only this kind of package has.
PACKAGES = {
    "a Debian package": re.compile(r"debian-binary"),
    "a conda package": re.compile(r"(\./)?info/paths\.json|info-[^/]+\.tar\.zst"),
    "a signed Java archive": re.compile(r"META-INF/[^/]+\.SF"),
}


def layer_refusal(path: str) -> str | None:
    if not LAYER.fullmatch(path):
        return None
    return (
        "it would change a layer of a container image, whose digest would go stale: "
        "add a layer in which `hotswap rewrite --in-place` has run"
    )


def check_nothing_goes_stale(names: Sequence[str], changed: Iterable[int]) -> None:
    for member in changed:
        if reason := layer_refusal(names[member]):
            raise Unmovable(f"{printable(names[member])}: {reason}")
    for kind, marker in PACKAGES.items():
        if any(map(marker.fullmatch, names)):
            raise Unmovable(
                f"it is {kind}, whose digests would go stale: unpack it, rewrite the tree and pack it again"
            )
