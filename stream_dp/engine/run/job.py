"""`run`: reads all of its input, and only then registers, charges and publishes."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace

from stream_dp.analysis.plan import make_plan
from stream_dp.engine.cluster.actors import Cluster, result
from stream_dp.engine.cluster.same_code import installed_code
from stream_dp.engine.limits import Limits
from stream_dp.engine.memory.limit import MemoryLimit, with_shards_that_fit
from stream_dp.engine.release import Releaser
from stream_dp.engine.run.file_shard import FileShard
from stream_dp.engine.run.file_shards import FileShards
from stream_dp.engine.run.input_check import BadRows, check_input, may_quote
from stream_dp.engine.run.input_files import InputFiles, Work
from stream_dp.engine.run.placement import cluster_for
from stream_dp.engine.run.reach import ProbedShard, on_each, shards_reach_ledger
from stream_dp.engine.run.releasing import release_all
from stream_dp.engine.run.time_range import parse_range, windows_in
from stream_dp.engine.run.window_check import check_windows
from stream_dp.engine.warm_up import warm_up_samplers
from stream_dp.errors import InputError, LeaseError
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.sources.inputs import paths_in, table_pieces
from stream_dp.ingest.streams import File
from stream_dp.ingest.timing import Admission
from stream_dp.ingest.wanted import Wanted
from stream_dp.privacy.bounding.parts import parts_of, total_width
from stream_dp.privacy.noise.sampler import OPENDP_LARGEST, ExactSampler, Sampler
from stream_dp.spec.model import Spec
from stream_dp.store.ledger.accountant import Accountant
from stream_dp.store.ledger.claims import claim_windows
from stream_dp.store.ledger.lease import Lease
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registry import Registrar
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.location import Location
from stream_dp.store.upkeep import storage_upkeep

log = logging.getLogger(__name__)

_LEASE_WAIT = 600
# A run that may draw more values than this takes them all from the compiled sampler, however small each release is.
_MANY_DRAWS = 4 * OPENDP_LARGEST

# It lasts while the input is read, and is told the size of each piece that is done.
Progress = AbstractContextManager[Callable[[int], None]]


@dataclass(frozen=True)
class Checks:
    """What stops a run before it spends."""

    skip_bad_rows: bool = False
    allow_empty: bool = False
    dry_run: bool = False
    limits: Limits = field(default_factory=Limits)
    require_input: bool = False
    amend: bool = False

    def bad_rows(self, is_first: bool) -> BadRows:
        if self.skip_bad_rows:
            return BadRows.SKIP
        return BadRows.STOP if is_first or self.dry_run else BadRows.SKIP_A_FEW


def run(
    spec: Spec,
    data: object,
    times: tuple[object, object],
    location: Location,
    cluster: Cluster,
    checks: Checks,
    progress: Callable[[Sequence[File]], Progress] | None = None,
    metrics: Collection[str] | None = None,
    estimates: bool = False,
) -> Generator[bytes, None, None]:
    """What both `stream-dp run` and `stream_dp.run` do. `data` is paths, a table or records."""
    for warning in make_plan(spec).warnings:
        log.warning("%s", warning)
    start, end = parse_range(spec, *times)
    paths = paths_in(data)
    cluster = with_shards_that_fit(cluster_for(cluster, paths or ()), checks.limits.memory)
    with location.open() as ledger:
        job = Job(spec, ledger, start, end, metrics=metrics, amend=checks.amend)
        pieces: Iterable[Piece]
        if paths is None:
            pieces = table_pieces(data, job.wanted)
            pieces = _at_least_one(pieces) if checks.require_input else pieces
        else:
            pieces = InputFiles(paths, job.wanted, cluster.is_local, checks.require_input)
        with closing(job.run(pieces, cluster, checks, progress(paths or ()) if progress else None)) as documents:
            yield from map(_estimator(location, ledger, spec.stream.name), documents) if estimates else documents


def _estimator(location: Location, ledger: Ledger, stream: str) -> Callable[[bytes], bytes]:
    from stream_dp.reports.estimates import StoredEstimates
    from stream_dp.reports.saved_estimators import SavedEstimators

    store, folder = ReleaseStore(ledger, stream), location.estimators_folder
    saved = SavedEstimators(folder / stream, store, f"{ledger.id} {installed_code()}") if folder else None
    return StoredEstimates(store, saved).of


def _at_least_one(pieces: Iterator[Piece]) -> Iterator[Piece]:
    if (first := next(pieces, None)) is None:
        raise InputError("the table has no rows, so whatever makes it may have failed. Nothing was spent")
    return itertools.chain([first], pieces)


class Job:
    """Checks the range and the definitions when it is made, before any input is opened."""

    def __init__(
        self,
        spec: Spec,
        ledger: Ledger,
        start: int,
        end: int,
        sampler: Sampler | None = None,
        metrics: Collection[str] | None = None,
        amend: bool = False,
    ) -> None:
        self._ledger = ledger
        ledger.check_budgets([spec.budget.name])
        self._registrar = Registrar(ledger, start, amend=amend)
        self._admission = Admission(start, end)
        [self._preview] = self._registrar.preview([spec])
        self._spec = self._preview.spec
        self._windows = windows_in(self._spec, start, end, ledger.server.now(), metrics)
        check_windows(ledger, self._preview, self._windows)
        # Every metric is registered and keeps its share, but only those with a window to release are read.
        self._read = self._preview.only(self._windows).counted
        self._opendp_largest = 0 if self._draws() > _MANY_DRAWS else OPENDP_LARGEST
        self._sampler = sampler or ExactSampler(self._opendp_largest)

    @property
    def wanted(self) -> Wanted:
        return fields_of(self._read).wanted

    def _draws(self) -> int:
        """About how many noisy values the run draws, by the spec and the range alone."""
        return sum(
            len(self._windows[name])
            * (OPENDP_LARGEST if metric.discover else self._spec.key_count(name) * total_width(parts_of(metric.finest)))
            for name, metric in self._spec.metrics.items()
            if name in self._windows
        )

    def run(
        self,
        pieces: Iterable[Piece],
        cluster: Cluster,
        checks: Checks,
        progress: Progress | None = None,
    ) -> Generator[bytes, None, None]:
        """Yields each release as it is stored."""
        # A file that cannot be opened, or lacks a field, is refused before Ray is started.
        rest = iter(pieces)
        work: Iterable[Work] = itertools.chain(list(itertools.islice(rest, 1)), rest)
        is_local = cluster.is_local
        with ExitStack() as stack:
            stack.enter_context(cluster.session())
            memory, actors = MemoryLimit.on(cluster, checks.limits.memory), []
            memory.check()
            for index in range(cluster.size):
                place, secret, cells = (index, cluster.size), self._preview.secret, checks.limits.cells
                actors.append(cluster.start(ProbedShard, self._read, secret, self._admission, place, cells, memory))
                stack.callback(actors[-1].stop)
            # The others start reading meanwhile: decoding a file needs no kernel, and frees Python's lock.
            ready = actors[0].call(FileShard.prepare)
            shards = FileShards(actors, self._read, reach_ledger=False)
            if isinstance(pieces, InputFiles) and pieces.may_be_shared:
                work = pieces.work_for(on_each(shards), cluster.size)
            is_first = not ReleaseStore(self._ledger, self._spec.stream.name).latest()
            quote = may_quote(checks.allow_empty, checks.dry_run, is_first)
            with progress or nullcontext(lambda size: None) as advance:
                report = shards.read(work, checks.bad_rows(is_first), quote, advance)
                shards.finish(memory)
            result(actors[0], ready)
            warm_up_samplers([self._read], self._opendp_largest)
            chosen = replace(self._spec, metrics={name: self._spec.metrics[name] for name in self._windows})
            check_input(chosen, self.wanted, report, checks.allow_empty, checks.dry_run, is_first)
            if checks.dry_run:
                log.info("dry run: the input can be used, and nothing was spent")
                return
            lease = self._take_lease()
            stack.callback(lease.leave)
            [registration] = self._registrar.register([self._spec])
            self._ledger.note_budgets([self._spec.budget.name])
            claim_windows(self._ledger, registration, self._windows, check_windows)
            accountant = Accountant(self._ledger, registration, lease.epoch)
            # Under another secret, users would be unknown to the windows before and after, and get two allowances.
            carries = any(way.carries or way.metric.entry for way in accountant.spending.values())
            if registration.fingerprint != self._preview.fingerprint or (
                registration.secret != self._preview.secret and carries
            ):
                raise LeaseError("another process registered the stream meanwhile; run again. Nothing was spent")
            shards.reach_ledger = shards_reach_ledger(shards, cluster, is_local, self._ledger, self._read, lease.epoch)
            stack.enter_context(storage_upkeep(self._ledger, [registration.name], finish=True))
            yield from release_all(Releaser(accountant, self._sampler), registration, self._windows, shards)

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
