"""Rewrites the objects of any number of files under one set of options, each distinct object once."""

import hashlib
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Self

from hotswap import containers
from hotswap.api import registry, workers
from hotswap.containers.base import Buffer, Unmovable
from hotswap.errors import BadInput, Refused, RefusedSite, WorkerFault, unexpected
from hotswap.options import Options
from hotswap.rewriter import pipeline, report
from hotswap.rewriter.pipeline import Result

REMEMBERED_BYTES = 512 << 20
# Starting a process takes as long as rewriting this much, so less is done here.
WORTH_A_PROCESS = 4 << 20
ONE_AT_A_TIME = threading.Lock()  # threads would only take turns, at a cost


class Done(NamedTuple):
    """The outcome for one code object."""

    data: bytes | None  # None if it is unchanged, or refused
    counts: dict[str, int]
    warnings: tuple[str, ...]
    report: dict[str, Any] | None
    refused: tuple[RefusedSite, ...] = ()


def _whole_report(
    objects: list[tuple[str, Done]],
    changed: bool,
    counts: dict[str, int],
    warnings: tuple[str, ...],
    policy: str,
) -> dict[str, Any]:
    reports = [(place, done.report) for place, done in objects if done.report]
    if [place for place, _ in reports] == [""]:
        return reports[0][1]
    is_exempt = bool(reports) and all(each["exempt"] for _, each in reports)
    whole = report.empty_report(changed, is_exempt, warnings, policy) | {"counts": counts}
    for key in ("rounding", "kernels", "sites"):
        whole[key] = [entry | {"member": place} for place, each in reports for entry in each[key]]
    return whole


def _report_afresh(data: bytes, options: Options) -> dict[str, Any]:
    """Keeping every object's analysis, in case of a report, would take more memory than the file."""
    return Batch(options, with_reports=True).rewrite(data).report


def _rewrite_object(data: bytes, options: Options, with_report: bool) -> Done:
    try:
        result = pipeline.rewrite(data, registry.choose(options), options)
    except Refused as refused:
        return Done(None, {}, (), None, refused.sites)
    changed = result.data if result.changed else None
    return Done(changed, result.counts, result.warnings, result.report if with_report else None)


def _rewrite_in_worker(data: bytes, options: Options, with_report: bool) -> Done:
    try:
        return _rewrite_object(data, options, with_report)
    except (BadInput, MemoryError):
        raise
    except Exception as error:
        raise WorkerFault(unexpected(error)) from error


class Batch:
    """`rewrite` may be called from several threads. Threads compress, and processes rewrite."""

    def __init__(self, options: Options, *, jobs: int = 1, with_reports: bool = False) -> None:
        self.options, self._jobs, self._with_reports = options, jobs, with_reports
        self._lock = threading.Lock()
        self._known: OrderedDict[tuple[bytes, Options], tuple[Future[Done], int]] = OrderedDict()
        self._known_bytes = self._seen_bytes = self._under_way = 0
        self._threads = ThreadPoolExecutor(jobs) if jobs > 1 else None
        self._processes = workers.Pool(max(jobs - 1, 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()
        if self._threads:
            self._threads.shutdown(cancel_futures=True)

    def rewrite(self, data: bytes, progress: Callable[[int, int], None] | None = None) -> Result:
        """Anything that holds no gfx1250 code is unchanged. One refused member refuses the whole file."""
        found: list[tuple[str, Done]] = []
        remarks: list[str] = []

        def change(place: str, contents: bytes, may_retarget: bool) -> bytes | None:
            done = self._object(
                contents, self.options if may_retarget else self.options._replace(target="gfx1250")
            )
            found.append((place, done._replace(data=None)))
            return done.data

        def each(
            work: Callable[[int], list[Buffer] | None], members: list[int]
        ) -> Iterable[list[Buffer] | None]:
            for count, parts in enumerate((self._threads.map if self._threads else map)(work, members), 1):
                if progress:
                    progress(count, len(members))
                yield parts

        try:
            parts = containers.transform(data, change, each, remarks.append)
        except Unmovable as error:
            raise Refused([RefusedSite("", 0, "", str(error), "container")]) from error
        found.sort(key=lambda pair: (len(pair[0]), pair[0]))
        if refused := [site._replace(member=place) for place, done in found for site in done.refused]:
            raise Refused(refused)
        return self._result(data, parts, found, sorted(remarks))

    def _result(
        self, data: bytes, parts: list[Buffer] | None, objects: list[tuple[str, Done]], remarks: list[str]
    ) -> Result:
        changed = parts is not None
        counts = dict(sum((Counter(done.counts) for _, done in objects), Counter()))
        warnings = tuple(
            containers.place_of(place, each) for place, done in objects for each in done.warnings
        ) + tuple(remarks)
        if self._with_reports:
            build_report = partial(_whole_report, objects, changed, counts, warnings, self.options.policy)
        else:
            build_report = partial(_report_afresh, data, self.options)
        return Result(parts or [data], changed, counts, warnings, build_report)

    def _object(self, data: bytes, options: Options) -> Done:
        key = hashlib.sha256(data).digest(), options
        with self._lock:
            if is_new := key not in self._known:
                self._known[key] = Future(), len(data)
                self._known_bytes += len(data)
            self._known.move_to_end(key)
            outcome = self._known[key][0]
            while self._known_bytes > REMEMBERED_BYTES and len(self._known) > 1:
                self._known_bytes -= self._known.popitem(last=False)[1][1]
        if is_new:
            try:
                outcome.set_result(self._work_out(data, options))
            except BaseException as error:
                self._forget(key)  # Memory that ran out now may suffice for the next copy.
                outcome.set_exception(error)
        elif isinstance(outcome.exception(), workers.Died):  # It was working on another file's copy.
            return self._object(data, options)
        return outcome.result()

    def _forget(self, key: tuple[bytes, Options]) -> None:
        with self._lock:
            if key in self._known:
                self._known_bytes -= self._known.pop(key)[1]

    def _work_out(self, data: bytes, options: Options) -> Done:
        with self._lock:
            self._seen_bytes += len(data)
            # This process does one object at a time, so that a lone object starts no other.
            is_local = not self._under_way or self._seen_bytes < WORTH_A_PROCESS
            if is_local:
                self._under_way += 1
        if not is_local:
            return self._processes.run(partial(_rewrite_in_worker, data, options, self._with_reports))
        try:
            with ONE_AT_A_TIME:
                return _rewrite_object(data, options, self._with_reports)
        finally:
            with self._lock:
                self._under_way -= 1
