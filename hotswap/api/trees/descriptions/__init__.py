"""Files that describe other files, and so must follow a rewrite.

A digest follows its file only if it was right before, so a rewrite never vouches for a damaged file. A file
and its description cannot be replaced in one step. Those digests are therefore first noted beside the file,
in `PENDING`, from which a later run can finish what a killed one began.
"""

import os
import stat
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from hotswap import atomic_file
from hotswap.api.trees import walk
from hotswap.api.trees.descriptions import hipdnn, installed, triton
from hotswap.api.trees.descriptions.claim import Claim
from hotswap.containers.comparison import Difference, Pair
from hotswap.errors import BadInput, printable

PENDING = ".hotswap-pending"
MOST_BYTES = 256 << 20


def forget_pending(directory: str) -> None:
    with suppress(OSError):
        os.unlink(os.path.join(directory, PENDING))


def claims_of(root: str, path: str) -> list[Claim]:
    """Empty if the file cannot be read, which is reported when its own turn comes."""
    read = installed.claims if installed.is_description(path) else hipdnn.claims
    try:
        return list(read(root, path, walk.read(os.path.join(root, path))))
    except BadInput:
        return []


def _is_group(path: str) -> bool:
    try:
        return triton.is_description(path) and bool(triton.child_paths(walk.read(path)))
    except BadInput:
        return False


def _measure(claims: Sequence[Claim], target: bytes) -> dict[Claim, str]:
    """What each of the claims about one file ought to say."""
    whole, parts = [each for each in claims if not each.entry], [each for each in claims if each.entry]
    found = dict(zip(whole, installed.measure(whole, target), strict=True))
    return found | dict(zip(parts, hipdnn.measure(parts, target), strict=True)) if parts else found


class Descriptions:
    """Those of `tree`, whose rewrite is at `output`."""

    def __init__(self, tree: walk.Tree, output: str) -> None:
        self._tree, self._output = tree, output
        self._about: dict[str, list[Claim]] = defaultdict(list)
        self._following: dict[str, dict[str, set[Claim]]] = defaultdict(lambda: defaultdict(set))
        self._noted: set[str] = set()  # directories that have a `PENDING`
        self._lock = threading.Lock()
        files = [entry for entry in tree.of_kind(stat.S_IFREG) if entry.status.st_size <= MOST_BYTES]
        has_archives = any(entry.path.endswith(".kpack") for entry in files)
        self.entries = [entry for entry in files if _is_group(tree.locate(entry.path))]
        for entry in files:
            is_candidate = has_archives and hipdnn.is_description(entry.path)
            if is_candidate or installed.is_description(entry.path):
                claims = claims_of(tree.root, entry.path)
                self.entries += [entry] if claims else []
                for claim in claims:
                    self._about[claim.target].append(claim)
        # A RECORD may describe the others.
        self.entries.sort(key=lambda entry: installed.is_description(entry.path))
        self._paths = {entry.path for entry in self.entries}

    def cover(self, path: str) -> bool:
        return path in self._about

    def may_change(self, path: str) -> bool:
        return path in self._following or triton.is_description(path)

    def check(self, path: str, old: bytes) -> tuple[list[Claim], tuple[str, ...]]:
        """The claims about a file that are right, and warnings of the rest."""
        found = _measure(self._about.get(path, []), old)
        wrong = {claim.description for claim, text in found.items() if text != claim.text}
        warnings = (
            f"its digest in {printable(each)} was already wrong, and is left so" for each in sorted(wrong)
        )
        return [claim for claim, text in found.items() if text == claim.text], tuple(warnings)

    def follow(self, claims: Iterable[Claim]) -> None:
        with self._lock:
            for claim in claims:
                self._following[claim.description][claim.target].add(claim)

    def note_pending(self, path: str, claims: Sequence[Claim]) -> None:
        if not claims:
            return
        directory = self._tree.locate(os.path.dirname(path))
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with self._lock, open(os.open(os.path.join(directory, PENDING), flags, 0o644), "w") as file:
            self._noted.add(directory)
            print("", *(ascii(claim.text) for claim in claims), sep="\n", file=file, flush=True)
            os.fsync(file.fileno())
        atomic_file.sync_directory(directory)

    def resume(self) -> None:
        """Take up what a killed run left."""
        noted = {}
        for path, _ in self._tree.of_kind(stat.S_IFREG):
            if os.path.basename(path) == PENDING:
                with suppress(BadInput):
                    noted[os.path.dirname(path)] = set(walk.read(self._tree.locate(path)).splitlines())
        self._noted.update(map(self._tree.locate, noted))
        for path, _ in self._tree.of_kind(stat.S_IFREG) if noted else ():
            texts = noted.get(os.path.dirname(path), set())
            self.follow(claim for claim in self._about.get(path, []) if ascii(claim.text).encode() in texts)

    def finish(self) -> None:
        for directory in self._noted:
            forget_pending(directory)

    def updated(self, path: str, data: bytes, *, in_place: bool) -> bytes:
        """What a description should hold, given the files that are in the output."""
        if triton.is_description(path):
            directory = os.path.join(self._output, os.path.dirname(path))
            return triton.relocated(data, directory, only_live=in_place)
        texts: dict[Claim, str] = {}
        for target, claims in self._following[path].items():
            texts |= _measure(list(claims), walk.read(os.path.join(self._output, target)))
        texts = {claim: text for claim, text in texts.items() if text != claim.text}
        update = installed.updated if installed.is_description(path) else hipdnn.updated
        return update(data, texts) if texts else data

    def watch(self, path: str, findings: Iterable[Pair | Difference]) -> Iterator[Pair | Difference]:
        """For verification: pass on what was found in a file, unless that is left to `faults`."""
        for each in () if path in self._paths else findings:
            yield each
            if isinstance(each, Pair) and self.cover(path) and each.original != each.rewritten:
                self.follow(self.check(path, bytes(each.original))[0])

    def faults(self, after: walk.Tree) -> Iterator[Difference]:
        """Once every other file has been watched."""
        present = {entry.path for entry in after.of_kind(stat.S_IFREG)}
        for path, _ in self.entries:
            try:
                reason = self._fault(path) if path in present else None
            except BadInput as error:
                reason = str(error)
            if reason:
                yield Difference(printable(path), reason)

    def _fault(self, path: str) -> str | None:
        old, new = walk.read(self._tree.locate(path)), walk.read(os.path.join(self._output, path))
        if old != new:
            self.follow(self.check(path, old)[0])
        if any(new == self.updated(path, old, in_place=each) for each in (True, False)):
            return None
        if old == new:
            return "it is stale: it still describes the original"
        return "it has changed, and not just to describe the rewritten files"
