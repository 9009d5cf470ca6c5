"""Gathers the costs of the objects in any number of files."""

import hashlib
import heapq
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hotswap import containers
from hotswap.api import audit
from hotswap.api.audit import Audit, Exclusions
from hotswap.api.cost.objects import Estimator, ObjectCost
from hotswap.api.cost.records import Costs, Kernel, Listing, Remark, rank
from hotswap.api.objects import audit_of_unclaimed
from hotswap.api.trees import auditing, walk
from hotswap.containers.comparison import Pair, pairs
from hotswap.errors import BadInput, Refused
from hotswap.options import Options, spelled_out


class _Object(NamedTuple):
    place: str
    original: bytes
    given: bytes | None


class Survey:
    """Add files or trees, then `finish`. What fails in one object is recorded, and the others go on.

    `listings` is how many of the costliest kernels get one. `progress` hears how many objects are done.
    """

    def __init__(
        self,
        options: Options,
        exclude: Exclusions,
        *,
        wanted: Callable[[str], bool] = lambda _: True,
        listings: int = 0,
        progress: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        self._options, self._exclude, self._progress = options, exclude, progress
        self._estimator = Estimator(options, wanted)
        self._costs = Costs([], [], spelled_out(options), [], [], [], [])
        self._known: dict[tuple[bytes, bytes], ObjectCost] = {}
        self._most_listings = listings
        self._costliest: list[tuple[Kernel, _Object]] = []  # Only these objects stay in memory.

    def add_tree(self, root: str, rewritten: str | None = None) -> None:
        paths = [entry.path for entry in walk.walk(root).entries]
        positions = {path: position for position, path in enumerate(paths)}
        for inner, found in auditing.files(root, self._options, self._exclude):
            self._progress(positions.get(inner, 0), len(paths))
            path = os.path.join(root, inner)
            with self._recording(path, ""):
                if isinstance(found, BadInput):
                    raise found
                if isinstance(found, Audit):
                    self._add_audit(path, found)
                elif rewritten is None:
                    self._add_claimed(path, found, None)
                elif containers.is_object(found) or next(containers.objects(found), None):
                    other = os.path.join(rewritten, inner)
                    with containers.within(other):
                        given = walk.read(other)
                    self._add_claimed(path, found, given)

    def add_file(self, path: str, data: bytes, rewritten: bytes | None = None) -> None:
        with self._recording(path, ""):
            if found := audit_of_unclaimed(data, self._options, self._exclude):
                self._add_audit(path, found)
            else:
                self._add_claimed(path, data, rewritten)

    def finish(self) -> Costs:
        by_object: dict[_Object, list[Kernel]] = defaultdict(list)
        for kernel, source in self._costliest:
            by_object[source].append(kernel)
        listings: list[Listing] = []
        for source, kernels in by_object.items():
            listings += self._estimator.listings(source.original, source.given, kernels)
        return self._costs._replace(
            kernels=sorted(self._costs.kernels, key=rank),
            listings=sorted(listings, key=lambda listing: rank(listing.kernel)),
        )

    def _add_claimed(self, path: str, data: bytes, given: bytes | None) -> None:
        if given is not None:
            self._costs = self._costs._replace(options="")
        for source in self._objects(path, data, given):
            with self._recording(path, source.place):
                self._add_object(path, source)
        if not containers.is_lone_object(data):
            self._add_audit(
                path, audit.of_data(data if given is None else given, self._options, self._exclude)
            )

    def _objects(self, path: str, data: bytes, given: bytes | None) -> Iterator[_Object]:
        if not containers.recognises(data):
            yield _Object("", data, given)
        elif given is None:
            yield from (_Object(place, contents, None) for place, contents in containers.objects(data))
        else:
            for each in pairs(data, memoryview(given)):
                if isinstance(each, Pair):
                    yield _Object(*each)
                else:
                    reason = containers.place_of(each.place, f"the second file is no rewrite: {each.reason}")
                    self._costs.errors.append(Remark(path, reason))

    def _add_object(self, path: str, source: _Object) -> None:
        key = hashlib.sha256(source.original).digest(), hashlib.sha256(source.given or b"").digest()
        if key not in self._known:
            self._known[key] = self._estimator.cost(source.original, source.given)
        found = self._known[key]
        kernels = [Kernel(each.name, path, source.place, *each[3:]) for each in found.kernels]
        self._costs.kernels.extend(kernels)
        self._costs.warnings.extend(
            Remark(path, containers.place_of(source.place, warning)) for warning in found.warnings
        )
        self._costs.unsupported.extend(
            Remark(path, containers.place_of(source.place, reason)) for reason in found.unsupported
        )
        if self._most_listings:
            candidates = self._costliest + [(each, source) for each in kernels if each.is_slower]
            self._costliest = heapq.nsmallest(self._most_listings, candidates, key=lambda pair: rank(pair[0]))

    def _add_audit(self, path: str, found: Audit) -> None:
        self._costs.unsupported.extend(Remark(path, reason) for reason in found.unsupported)
        self._costs.warnings.extend(Remark(path, note) for note in found.notes)

    @contextmanager
    def _recording(self, path: str, place: str) -> Iterator[None]:
        try:
            with containers.within(place):
                yield
        except Refused as refused:
            self._costs.refused.extend((path, site._replace(member=place)) for site in refused.sites)
        except BadInput as error:
            self._costs.errors.append(Remark(path, str(error)))
