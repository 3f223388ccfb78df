"""Releases a served stream's windows once they are sealed, for as long as this process holds its lease."""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from stream_dp.engine.cluster.actors import Cluster
from stream_dp.engine.limits import Limits
from stream_dp.engine.memory.limit import MemoryLimit
from stream_dp.engine.memory.room import Room
from stream_dp.engine.release import GROUP_WINDOWS, Releaser
from stream_dp.engine.serve.backlog_sampler import BacklogSampler
from stream_dp.engine.serve.clock import steady
from stream_dp.engine.serve.lineup import Lineup
from stream_dp.engine.serve.log_shard import LogShard, ShardStatus
from stream_dp.engine.serve.log_shards import LogShards
from stream_dp.engine.serve.partition import Assignment
from stream_dp.engine.serve.sealer import IDLE_SECONDS, SEAL_MARGIN, TICK, ClockJumpError, Sealer
from stream_dp.engine.serve.shard_pool import ShardPool
from stream_dp.engine.serve.valve import Valve
from stream_dp.engine.serve.watch import waking_on_events
from stream_dp.errors import LeaseError, MetricFaultError, ShardsRecoveringError, UnavailableError
from stream_dp.privacy.noise.sampler import ExactSampler, Sampler
from stream_dp.privacy.schedule import Schedule, in_release_order
from stream_dp.spec.times import SECOND, format_instant
from stream_dp.store.ledger.accountant import Accountant
from stream_dp.store.ledger.lease import LEASE_SECONDS, Lease
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.outages import Outages
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.ledger.turns import stream_ahead
from stream_dp.store.log.log import Log
from stream_dp.store.log.opening import next_windows, record_shards

log = logging.getLogger(__name__)

_REPORT_SECONDS = 2
_LONG_WAIT = 60 * SECOND
# While catching up, a group takes no more windows after this long, so that the shards are still watched.
_GROUP_SECONDS = 1.0


@dataclass(frozen=True)
class Settings:
    """`elapsed` is this machine's clock, by which arrivals are timed between readings of Redis's."""

    cluster: Cluster = field(default_factory=Cluster)
    limits: Limits = field(default_factory=Limits)
    lease_seconds: float = LEASE_SECONDS
    sampler: Sampler = field(default_factory=ExactSampler)
    seal_margin: int = SEAL_MARGIN
    elapsed: Callable[[], int] = steady
    # For so many seconds a metric whose release fails is tried again, while the others wait.
    fault_patience: float = 60

    def memory(self) -> MemoryLimit:
        return MemoryLimit.on(self.cluster, self.limits.memory, self.limits.bytes_in_progress)


class Team:
    """What the coordinators of one process share: their actors, and the order of their releases."""

    def __init__(self, settings: Settings, streams: int) -> None:
        self.settings, self.streams = settings, streams
        self.pool = ShardPool(settings.cluster, streams, settings.memory)
        self.lineup = Lineup()


class Coordinator:
    """`state` is starting, standby, leading, or why closing is held up."""

    def __init__(
        self, registration: Registration, ledger: Ledger, logs: tuple[Log, ...], sealer: Sealer, team: Team
    ) -> None:
        self._registration = registration
        self._ledger = ledger
        self._logs = logs
        self._team = team
        self._settings = team.settings
        self._schedules = {name: Schedule.of(registration.spec, name) for name in registration.spec.metrics}
        self._sealer = sealer
        self._stopping = threading.Event()
        self._lease: Lease | None = None
        self._reported = 0.0
        self._busy_until = 0.0
        self._failing_since: dict[str, float] = {}
        # How many more windows go one by one, after a fault in a group.
        self._one_by_one = 0
        self._is_catching_up = False
        self._sampler = BacklogSampler(team.settings.sampler)
        self.state = "starting"

    def stop(self) -> None:
        """The lease is left at once. Waiting for a release would let its data set the next leader's extension."""
        self._stopping.set()
        self._sealer.news.set()
        if (lease := self._lease) is not None:
            lease.leave()

    def run(self) -> None:
        """Returns when stopped. Raises only what no retry can mend."""
        while not self._stopping.is_set():
            lease = Lease(self._ledger, self._registration.name, "serve", self._settings.lease_seconds)
            try:
                if self._take(lease):
                    self._lease = lease
                    self._lead(lease)
            except LeaseError as error:
                self._note("standby", str(error))
            finally:
                lease.leave()

    def _note(self, state: str, message: str | None = None) -> None:
        if state != self.state and message:
            level = logging.INFO if state in ("leading", "standby", "ended") else logging.WARNING
            log.log(level, "%s: %s", self._registration.name, message)
        self.state = state

    def _take(self, lease: Lease) -> bool:
        while not self._stopping.is_set():
            try:
                if lease.take():
                    return True
                self._note("standby", f"ingesting, while windows are closed by {lease.rival}")
            except UnavailableError as error:
                self._note("waiting for Redis", str(error))
            self._stopping.wait(TICK)
        return False

    def _lead(self, lease: Lease) -> None:
        assignment = Assignment(self._registration, self._ledger, self._logs, lease.epoch, self._settings.limits)
        accountant = Accountant(self._ledger, self._registration, lease.epoch, serving=True)
        releaser = Releaser(accountant, self._sampler, Outages(accountant.ledger))
        room = Room(self._settings.memory().bytes_a_shard()).windows.size * self._team.pool.size
        valve = Valve(self._logs, lease.epoch, self._settings.limits, len(self._schedules), self._team.streams)
        with contextlib.ExitStack() as stack:
            stack.callback(self._sealer.lead, None)
            self._sealer.lead(lease.epoch)
            shards = LogShards(self._team.pool, assignment)
            stack.callback(shards.stop)
            stack.callback(self._team.lineup.leave, self._registration.name)
            news = self._sealer.news
            stack.enter_context(waking_on_events(self._logs, news, TICK))
            news.set()
            while not self._stopping.is_set():
                if news.is_set():
                    news.clear()
                    self._stay_busy()
                lease.check()
                try:
                    valve.open(room)
                    upcoming = next_windows(self._ledger, self._registration)
                    self._watch(valve, shards.ask(LogShard.status, upcoming))
                    if self.state != "leading":
                        # Redis may have come back with other settings.
                        self._ledger.server.check_durable()
                    if not self._release_next(releaser, shards, upcoming) and not self._stopping.is_set():
                        news.wait(TICK if time.monotonic() < self._busy_until else IDLE_SECONDS)
                    continue
                except ShardsRecoveringError:
                    self._note("recovering a shard")
                except MetricFaultError as error:
                    self._note("retrying a release", str(error))
                except ClockJumpError as error:
                    self._note("paused by a clock jump", str(error))
                except UnavailableError as error:
                    self._note("waiting for Redis", str(error))
                self._team.lineup.leave(self._registration.name)
                self._stopping.wait(TICK)

    def _stay_busy(self) -> None:
        """After any change, look once a tick until the shards have caught up and their figures are recorded."""
        self._busy_until = time.monotonic() + _REPORT_SECONDS + 2 * TICK

    def _watch(self, valve: Valve, statuses: list[ShardStatus]) -> None:
        if valve.set_by(statuses) or any(status.lag for status in statuses):
            self._stay_busy()
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            record_shards(self._ledger, self._registration, [status.for_the_operator() for status in statuses])
            self._reported = time.monotonic()

    def _release_next(self, releaser: Releaser, shards: LogShards, upcoming: dict[str, int]) -> bool:
        """Release the next window in the public order, if it is sealed. Returns whether there was one."""
        spec, lineup = self._registration.spec, self._team.lineup
        waiting = {name: range(upcoming[name], schedule.stop) for name, schedule in self._schedules.items()}
        if (following := next(in_release_order(spec, waiting), None)) is None:
            have_ended = all(schedule.until is not None for schedule in self._schedules.values())
            over = "every metric has ended" if have_ended else "the budget's period is over"
            self._note("ended", f"{over}, and all its windows are released")
            lineup.leave(spec.stream.name)
            return False
        metric, window = following
        sealed, end = self._sealer.is_sealed(metric, window), self._schedules[metric].end(window)
        lineup.enter(spec.stream.name, spec.budget.name, end + spec.stream.grace.typical)
        ahead = self._stream_ahead(end) if sealed else None
        if ahead:
            self._stay_busy()
        if ahead and self._ledger.server.now() > end + spec.stream.grace.typical + _LONG_WAIT:
            self._note("waiting for another stream", f"waiting for {ahead}, which shares the budget and is due first")
            return False
        if metric not in self._failing_since:
            self._note("leading", "closing windows" if self.state != "starting" else None)
        if self._is_catching_up and not sealed:
            self._is_catching_up = False
            log.info("%s: caught up", spec.stream.name)
        if ahead or not sealed:
            return False
        windows = self._backlog(waiting) or [following]
        if len(windows) == GROUP_WINDOWS and not self._is_catching_up:
            self._is_catching_up = True
            log.info("%s: catching up, from the window that ends at %s", spec.stream.name, format_instant(end))
        self._sampler.is_catching_up = self._is_catching_up
        try:
            releaser.release(windows, shards, _GROUP_SECONDS)
        except MetricFaultError as fault:
            if len(windows) > 1:
                # Nothing of the group was released, and the windows before the faulty one must not wait for it.
                self._one_by_one = len(windows)
                return True
            since = self._failing_since.setdefault(metric, time.monotonic())
            if time.monotonic() - since < self._settings.fault_patience:
                raise
            log.warning("%s: %s. Its window is withheld, so that the other metrics go on", spec.stream.name, fault)
            releaser.withhold(metric, window, "a fault in the service kept the window from being worked out", shards)
        else:
            self._failing_since.pop(metric, None)
        self._one_by_one = max(self._one_by_one - 1, 0)
        releaser.cut_off.warn(at_most_every=3600)
        return True

    def _backlog(self, waiting: Mapping[str, range]) -> list[tuple[str, int]]:
        """The next sealed windows, if they should share a commit: some metric has fallen behind by more than one."""
        spec = self._registration.spec
        in_order = itertools.islice(in_release_order(spec, waiting), GROUP_WINDOWS)
        sealed = list(itertools.takewhile(lambda each: self._sealer.is_sealed(*each), in_order))
        if self._one_by_one or self._failing_since or len(sealed) == len(dict(sealed)):
            return []
        metric, window = sealed[-1]
        end = self._schedules[metric].end(window)
        return [] if stream_ahead(self._ledger, spec.budget.name, spec.stream.name, end) else sealed

    def _stream_ahead(self, end: int) -> str | None:
        name, budget = self._registration.name, self._registration.spec.budget.name
        return self._team.lineup.wait_for_turn(name) or stream_ahead(self._ledger, budget, name, end)
