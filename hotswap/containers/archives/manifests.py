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


def check_not_a_layer(path: str) -> None:
    if LAYER.fullmatch(path):
        raise Unmovable(
            f"{printable(path)} is a layer of a container image, which names it by its digest: "
            "rewrite the files in a new layer, with `hotswap rewrite --in-place` in the image's build"
        )


def check_nothing_goes_stale(names: Sequence[str], changed: Iterable[int]) -> None:
    for member in changed:
        check_not_a_layer(names[member])
    for kind, marker in PACKAGES.items():
        if any(map(marker.fullmatch, names)):
            raise Unmovable(
                f"it is {kind}, whose digests would go stale: unpack it, rewrite the tree and pack it again"
            )
