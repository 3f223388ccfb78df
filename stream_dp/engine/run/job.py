"""`run`: reads all of its input, and only then registers, charges and publishes."""

from __future__ import annotations

import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stream_dp.engine.cluster.actors import Actor, Cluster, first_done, result
from stream_dp.engine.limits import Limits
from stream_dp.engine.release import Publisher
from stream_dp.engine.run.input_check import check_input, describe
from stream_dp.engine.run.time_range import in_release_order, windows_in
from stream_dp.engine.run.window_check import check_windows
from stream_dp.errors import InputError, LeaseError
from stream_dp.ingest.columns import MAX_ERRORS, Piece
from stream_dp.ingest.events import Admission
from stream_dp.ingest.report import Report
from stream_dp.privacy.bounding.parts import parts_of, total_width
from stream_dp.privacy.noise.sampler import OPENDP_LARGEST, ExactSampler, Sampler
from stream_dp.spec.model import Spec
from stream_dp.store.ledger.accountant import Accountant
from stream_dp.store.ledger.lease import Lease
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registry import Registrar

log = logging.getLogger(__name__)

_PIECES_IN_FLIGHT = 2
# Totals are fetched for several windows at once, up to about this many numbers.
_FETCH_NUMBERS = 2**20
_LEASE_WAIT = 600


@dataclass(frozen=True)
class Checks:
    """What stops a run before it spends."""

    skip_bad_rows: bool = False
    allow_empty: bool = False
    dry_run: bool = False
    limits: Limits = field(default_factory=Limits)


class Job:
    """Checks the range and the definitions when it is made, before any input is opened."""

    def __init__(self, spec: Spec, ledger: Ledger, start: int, end: int, sampler: Sampler | None = None) -> None:
        self._ledger = ledger
        self._sampler = sampler or ExactSampler()
        self._registrar = Registrar(ledger, start)
        self._admission = Admission(start, end)
        [self._preview] = self._registrar.preview([spec])
        self._spec = self._preview.spec
        self._windows = windows_in(self._spec, start, end, ledger.server.now())
        check_windows(ledger, self._preview, self._windows)
        self.withheld = 0

    def run(
        self,
        pieces: Iterable[Piece],
        cluster: Cluster,
        checks: Checks,
        progress: AbstractContextManager[Callable[[int], None]] | None = None,
    ) -> Generator[bytes, None, None]:
        """Yields each release as it is stored. `progress` lasts while input is read, and is told sizes."""
        # A file that cannot be opened, or lacks a field, is refused before Ray is started.
        pieces = iter(pieces)
        pieces = itertools.chain(list(itertools.islice(pieces, 1)), pieces)
        with ExitStack() as stack:
            stack.enter_context(cluster.session())
            shards = []
            for index in range(cluster.size):
                args = (
                    self._spec,
                    self._preview.secret,
                    self._admission,
                    (index, cluster.size),
                    checks.limits.cells,
                )
                shards.append(cluster.start("stream_dp.engine.run.file_shard.FileShard", *args))
                stack.callback(shards[-1].stop)
            ready = [(shard, shard.call("prepare")) for shard in shards]
            self._warm_sampler()
            for call in ready:
                result(*call)
            with progress or nullcontext(lambda size: None) as advance:
                report = _read_all(pieces, shards, checks, advance)
            check_input(self._spec, report, checks.allow_empty, checks.dry_run)
            if checks.dry_run:
                log.info("dry run: the input can be used, and nothing was spent")
                return
            lease = self._take_lease()
            stack.callback(lease.leave)
            [registration] = self._registrar.register([self._spec])
            check_windows(self._ledger, registration, self._windows)
            if registration.secret != self._preview.secret and any(m.mode for m in self._spec.metrics.values()):
                # Users would be unknown to the windows before and after, and get their allowance twice.
                raise LeaseError("another process registered the stream meanwhile; run again. Nothing was spent")
            yield from self._publish(Accountant(self._ledger, registration, lease.epoch), shards)

    def _warm_sampler(self) -> None:
        """Loading a sampler takes most of a second, which is better spent while the shards start."""
        for name, metric in self._spec.metrics.items():
            for part in parts_of(metric).values():
                large = metric.discover or self._spec.key_count(name) * part.width > OPENDP_LARGEST
                ExactSampler().draw(metric.noise, 2.0, OPENDP_LARGEST + 1 if large else 1)

    def _take_lease(self) -> Lease:
        """Another `run` is waited for, and so is a `serve` that may have crashed."""
        self._ledger.create()
        lease, since, told = Lease(self._ledger, self._spec.stream.name, "run"), time.monotonic(), False
        while not lease.take():
            if time.monotonic() - since > (_LEASE_WAIT if lease.rival.startswith("run") else lease.seconds + 1):
                raise LeaseError(
                    f"the lease of {self._spec.stream.name} is held by {lease.rival}; stop that first. "
                    "Nothing was spent"
                )
            if not told:
                log.info("waiting for the lease, which is held by %s", lease.rival)
                told = True
            time.sleep(0.1)
        return lease

    def _publish(self, accountant: Accountant, shards: Sequence[Actor]) -> Iterator[bytes]:
        spec, order, stored = self._spec, in_release_order(self._spec, self._windows), 0
        publisher = Publisher(spec, accountant, self._sampler)
        largest = max(
            _FETCH_NUMBERS if metric.discover else spec.key_count(name) * total_width(parts_of(metric))
            for name, metric in spec.metrics.items()
        )
        step = min(max(_FETCH_NUMBERS // largest, 1), 256)
        for first in range(0, len(order), step):
            windows = order[first : first + step]
            alone = [(metric, window) for metric, window in windows if not spec.metrics[metric].mode]
            totals = dict(zip(alone, zip(*_ask(shards, "close", alone), strict=True), strict=True))
            for metric, window in windows:
                if (metric, window) in totals:
                    outcome = publisher.publish(metric, window, partial(list, totals[metric, window]))
                else:
                    outcome = publisher.publish_carried(metric, window, partial(_ask, shards))
                stored += not outcome.fresh
                self.withheld += outcome.withheld
                yield outcome.document
        if stored:
            log.info(
                "%s of %s windows were already published: they come back as stored, whatever this input "
                "holds, and nothing was charged for them",
                f"{stored:,}",
                f"{len(order):,}",
            )


def _ask(shards: Sequence[Actor], method: str, *args: Any) -> list[Any]:
    return [result(*call) for call in [(shard, shard.call(method, *args)) for shard in shards]]


def _read_all(
    pieces: Iterable[Piece], shards: Sequence[Actor], checks: Checks, progress: Callable[[int], None]
) -> Report:
    """Every shard parses pieces. The first bad row is the one reported, whichever piece finishes first."""
    report, queue = Report(), enumerate(pieces)
    calls: dict[Future[Any], Actor] = {}
    reading: dict[Future[Any], tuple[int, str, int]] = {}
    bad: list[tuple[int, int, str]] = []
    while True:
        while len(reading) < _PIECES_IN_FLIGHT * len(shards) and (checks.skip_bad_rows or not bad):
            if (item := next(queue, None)) is None:
                break
            busy = Counter(calls[call] for call in reading)
            shard = min(shards, key=busy.__getitem__)
            call = shard.call("read", item[1])
            calls[call], reading[call] = shard, (item[0], item[1].source, item[1].size)
        if not calls:
            break
        call = first_done(calls)
        outcome = result(calls.pop(call), call)
        if call in reading:
            position, source, size = reading.pop(call)
            report.add(outcome[0])
            bad = sorted([*bad, *((position, e.line, describe(source, e)) for e in outcome[0].errors)])[:MAX_ERRORS]
            for shard, parcel in zip(shards, outcome[1:], strict=True):
                if parcel is not None:
                    calls[shard.call("add", parcel)] = shard
            progress(size)
    if bad and not checks.skip_bad_rows:
        raise InputError(f"{bad[0][2]}. Nothing was spent. Mend the row, or pass --skip-bad-rows")
    for _, _, message in bad:
        log.warning("skipped %s", message)
    _ask(shards, "finish")
    return report
