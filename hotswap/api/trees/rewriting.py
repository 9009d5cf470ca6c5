"""Rewrites a tree, in place or into another directory. One file's failure does not stop the others."""

import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import Any

from hotswap import atomic_file, lazy
from hotswap.api import registry
from hotswap.api.audit import Audit, Exclusions
from hotswap.api.batch import ONE_AT_A_TIME, Batch
from hotswap.api.objects import audit_result, takes_options
from hotswap.api.trees import auditing, walk
from hotswap.api.trees.backup import Backup
from hotswap.api.trees.descriptions import environments
from hotswap.api.trees.outcome import NOT_VERIFIED, FileResult, TreeResult
from hotswap.api.trees.replacing import Replacer
from hotswap.api.trees.walk import Entry
from hotswap.containers.archives import manifests
from hotswap.containers.base import Buffer
from hotswap.errors import BadInput, Refused, printable, unexpected
from hotswap.options import from_keywords
from hotswap.rewriter.pipeline import Result

# Larger files take turns, so that memory does not grow with the jobs. Their members still share the jobs.
LARGE_BYTES = 64 << 20


class _Stopped(Exception):
    """Carries what the caller's `progress` raised, which is no failure of the file at hand."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@takes_options
def rewrite_tree(
    source: walk.Path,
    destination: walk.Path | None = None,
    *,
    backup: walk.Path | None = None,
    jobs: int = 1,
    verify: bool = False,
    reports: bool = False,
    progress: Callable[[int, int], None] | None = None,
    exclude: Iterable[str] = (),
    **options: Any,
) -> TreeResult:
    """Rewrite all gfx1250 code under `source`: into `destination`, or in place if there is none."""
    checked = from_keywords(**options)
    registry.choose(checked)  # so that a wrong name is not blamed on each file
    if not isinstance(jobs, int) or jobs < 1:
        raise BadInput(f"jobs must be a whole number from 1 up, not {jobs!r}")
    excluded = Exclusions(exclude)
    if backup is not None and destination is not None:
        raise BadInput("a backup is only for a rewrite in place")
    tree = walk.walk(source)
    if destination is not None:
        _make_destination(tree.root, os.fspath(destination))
    with (
        nullcontext() if backup is None else Backup(backup, source, checked) as keeper,
        Batch(checked, jobs=jobs, with_reports=reports) as batch,
    ):
        replacer = Replacer(tree, destination, keeper)
        job = _Job(tree, destination, batch, progress, verify=verify, reports=reports, exclude=excluded)
        try:
            return TreeResult(tuple(sorted(job.run(jobs, replacer), key=lambda file: file.path)))
        except _Stopped as stopped:
            raise stopped.error from None


def _make_destination(source: str, destination: str) -> None:
    if walk.is_within(destination, source):
        raise BadInput(f"the output, {printable(destination)}, is the input or lies inside it")
    if walk.is_within(source, destination):
        raise BadInput(f"the input lies inside the output, {printable(destination)}")
    try:
        os.makedirs(destination, exist_ok=True)
    except OSError as error:
        raise BadInput(f"{printable(destination)}: {error.strerror}") from error


def _unwritable(path: str, error: OSError) -> FileResult:
    return FileResult(path, "unwritable", {}, (error.strerror or str(error),))


def _attempt(result: FileResult, step: Callable[..., tuple[str, ...]], *arguments: object) -> FileResult:
    """With the warnings that `step` returns, or else its failure."""
    try:
        return result._replace(warnings=result.warnings + step(*arguments))
    except OSError as error:
        return _unwritable(result.path, error)
    except BadInput as error:
        return FileResult(result.path, "unreadable", {}, (str(error),))


class _Job:
    def __init__(
        self,
        tree: walk.Tree,
        destination: walk.Path | None,
        batch: Batch,
        progress: Callable[[int, int], None] | None,
        *,
        verify: bool,
        reports: bool,
        exclude: Exclusions,
    ) -> None:
        self._tree, self._batch, self._progress = tree, batch, progress
        self._verify, self._reports, self._in_place = verify, reports, destination is None
        self._root = tree.root if destination is None else os.fspath(destination)
        self._exclude = exclude
        self._large, self._counting = threading.Lock(), threading.Lock()
        self._done, self._total = 0, sum(entry.status.st_size for entry in tree.of_kind(stat.S_IFREG))
        self._directories: dict[str, Entry] = {}  # those that are ready to be written in

    def run(self, jobs: int, replacer: Replacer) -> Iterator[FileResult]:
        self._replacer = replacer
        for path, reason in self._tree.unreadable.items():
            if not (self._in_place and self._exclude.match(self._tree.locate(path), path)):
                yield FileResult(path, "unreadable", {}, (reason,))
        files = []
        for entry in self._tree.entries:
            if entry.path and os.path.dirname(entry.path) not in self._directories:
                continue
            try:
                if entry.kind == stat.S_IFREG:
                    files.append(entry)
                elif entry.kind == stat.S_IFDIR:
                    self._prepare_directory(entry)
                else:
                    yield FileResult(entry.path, "other", {}, (), self._recreate(entry))
            except OSError as error:
                yield _unwritable(entry.path, error)
        pool = ThreadPoolExecutor(jobs)
        try:
            results = {each.path: each for each in (pool.map if jobs > 1 else map)(self._file, files)}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self._describe(results)
        for path in replacer.disturbed():
            if self._matters(path, results.get(path)):
                results[path] = FileResult(path, "unwritable", {}, (atomic_file.CHANGED,))
        yield from results.values()
        # Last, since a directory's mode may forbid writing in it.
        for entry in () if self._in_place else reversed(self._directories.values()):
            try:
                os.chmod(self._output(entry), stat.S_IMODE(entry.status.st_mode))
            except OSError as error:
                yield _unwritable(entry.path, error)

    def _describe(self, results: dict[str, FileResult]) -> None:
        """Make the files that describe others follow them."""
        is_finished = True
        for entry in self._replacer.descriptions.entries:
            if entry.path in results and results[entry.path].status == "other":
                results[entry.path] = _attempt(results[entry.path], self._replacer.describe, entry)
                is_finished &= results[entry.path].status == "other"
        if is_finished:
            self._replacer.descriptions.finish()
        for path, result in results.items():
            if os.path.basename(path) == environments.MARK:
                environment = os.path.join(self._root, os.path.dirname(path))
                results[path] = _attempt(result, environments.warnings, environment)

    def _matters(self, path: str, result: FileResult | None) -> bool:
        """Whether a file that has changed held code, or holds some. A log that grows is no failure."""
        source = self._tree.locate(path)
        if self._exclude.match(source, path):
            return False
        if result and result.status != "other":
            return True
        try:
            found = auditing.examine(source, self._batch.options, self._exclude)
        except BadInput:
            return os.path.lexists(source)
        return not isinstance(found, Audit) or bool(found.unsupported)

    def _output(self, entry: Entry) -> str:
        return os.path.join(self._root, entry.path)

    def _prepare_directory(self, entry: Entry) -> None:
        output = self._output(entry)
        if not self._in_place:
            if entry.path and os.path.islink(output):  # It could lead out of the destination.
                os.unlink(output)
            os.makedirs(output, exist_ok=True)
            os.chmod(output, stat.S_IMODE(entry.status.st_mode) | stat.S_IRWXU)
        atomic_file.remove_stale(output)
        self._directories[entry.path] = entry

    def _recreate(self, entry: Entry) -> tuple[str, ...]:
        """A link or a special file. Returns the warnings."""
        if self._in_place:
            return ()
        if entry.kind not in (stat.S_IFLNK, stat.S_IFIFO):
            return ("a device or a socket is not copied",)
        output = self._output(entry)
        with suppress(FileNotFoundError):
            os.unlink(output)
        if entry.kind == stat.S_IFIFO:
            os.mkfifo(output)
            os.chmod(output, stat.S_IMODE(entry.status.st_mode))
            return ()
        os.symlink(os.readlink(self._tree.locate(entry.path)), output)
        if walk.is_within(output, self._tree.root):
            return ("the link still leads into the input, which is not rewritten",)
        return ()

    def _file(self, entry: Entry) -> FileResult:
        size, shown = entry.status.st_size, 0

        def advance(done: int, total: int) -> None:
            nonlocal shown
            with self._counting:
                reached = size * done // total
                self._done, shown = self._done + reached - shown, reached
                try:
                    if self._progress:
                        self._progress(self._done, self._total)
                except Exception as error:
                    raise _Stopped(error) from error

        with self._large if size > LARGE_BYTES else nullcontext():
            result, parts = self._rewrite(entry, advance)
            if parts is not None:
                result = _attempt(result, self._replacer.replace, entry, parts)
            elif not self._in_place:
                result = _attempt(result, self._copy, entry)
        advance(1, 1)
        return result

    def _rewrite(
        self, entry: Entry, progress: Callable[[int, int], None]
    ) -> tuple[FileResult, Sequence[Buffer] | None]:
        """And the new contents, if there are any."""
        path, source = entry.path, self._tree.locate(entry.path)
        try:
            with walk.accessing():
                if self._exclude.match(source, path):
                    return FileResult(path, "other", {}), None
                data = auditing.examine(source, self._batch.options, self._exclude)
                if isinstance(data, Audit):
                    status = "unsupported" if data.unsupported else "other"
                    return FileResult(path, status, {}, data.unsupported, notes=data.notes), None
                done = self._batch.rewrite(data, progress)
                if done.changed and (reason := manifests.layer_refusal(source)):
                    return FileResult(path, "refused", {}, (reason,)), None
                if self._verify and (reasons := _doubts(data, done)):
                    return FileResult(path, "refused", {}, reasons), None
                _, left, notes = audit_result(data, done, self._batch.options, self._exclude)
                report = done.report if self._reports else None
        except Refused as refusal:
            return FileResult(
                path, "refused", {}, tuple(map(str, refusal.sites)), refused=refusal.sites
            ), None
        except BadInput as error:
            return FileResult(path, "unreadable", {}, (str(error),)), None
        except _Stopped:
            raise
        except Exception as error:
            return FileResult(path, "unreadable", {}, (unexpected(error),)), None
        status = "unsupported" if left else "rewritten" if done.changed else "unchanged"
        result = FileResult(path, status, done.counts, left, done.warnings, report, notes=notes)
        return result, done.parts if done.changed else None

    def _copy(self, entry: Entry) -> tuple[()]:
        output = self._output(entry)
        with atomic_file.AtomicFile(output) as draft:
            draft.write(walk.pieces(self._tree.locate(entry.path)), like=entry.status)
            draft.commit()
        # Python's cached bytecode is valid only while its source keeps its time.
        os.utime(output, ns=(entry.status.st_atime_ns, entry.status.st_mtime_ns))
        return ()


def _doubts(original: bytes, done: Result) -> tuple[str, ...]:
    with ONE_AT_A_TIME:
        found = lazy.verification.compare(original, done.data)
    return tuple(f"{NOT_VERIFIED}{each}" for each in (*found.failures, *found.unchecked))
