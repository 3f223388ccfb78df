"""Closes a served stream's windows on schedule, for as long as this process holds its lease."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from dataclasses import dataclass, field

from stream_dp.engine.cluster.actors import Cluster
from stream_dp.engine.limits import Limits
from stream_dp.engine.release import Publisher
from stream_dp.engine.serve.clock import Clock
from stream_dp.engine.serve.log_shard import ShardStatus
from stream_dp.engine.serve.partition import Assignment
from stream_dp.engine.serve.shard_set import ShardSet, ShardsRecoveringError
from stream_dp.errors import LeaseError, UnavailableError
from stream_dp.privacy.noise.sampler import ExactSampler, Sampler
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.times import SECOND
from stream_dp.store.ledger.accountant import Accountant
from stream_dp.store.ledger.lease import LEASE_SECONDS, Lease
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registry import Registration
from stream_dp.store.log.envelope import Seal
from stream_dp.store.log.log import Log
from stream_dp.store.log.opening import next_windows, record_shards

log = logging.getLogger(__name__)

_TICK = 0.25
_REPORT_SECONDS = 2


@dataclass(frozen=True)
class Settings:
    cluster: Cluster = field(default_factory=Cluster)
    limits: Limits = field(default_factory=Limits)
    lease_seconds: float = LEASE_SECONDS
    sampler: Sampler = field(default_factory=ExactSampler)


class Coordinator:
    """`state` is starting, standby, leading, or why closing is held up."""

    def __init__(self, registration: Registration, ledger: Ledger, logs: tuple[Log, ...], settings: Settings) -> None:
        self._registration = registration
        self._ledger = ledger
        self._logs = logs
        self._settings = settings
        self._schedules = {name: Schedule.of(registration.spec, name) for name in registration.spec.metrics}
        self._grace = registration.spec.stream.grace.typical
        self._clock = Clock(ledger.server.now)
        self._stopping = threading.Event()
        self._full: bool | None = None
        self._reported = 0.0
        self.state = "starting"

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        """Returns when stopped. Raises only what no retry can mend."""
        while not self._stopping.is_set():
            lease = Lease(self._ledger, self._registration.name, "serve", self._settings.lease_seconds)
            try:
                if self._take(lease):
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
            self._stopping.wait(_TICK)
        return False

    def _lead(self, lease: Lease) -> None:
        assignment = Assignment(self._registration, self._ledger, self._logs, lease.epoch, self._settings.limits)
        accountant = Accountant(self._ledger, self._registration, lease.epoch, serving=True)
        publisher = Publisher(self._registration.spec, accountant, self._settings.sampler)
        self._full = None
        with contextlib.ExitStack() as stack:
            shards = ShardSet(self._settings.cluster, assignment)
            stack.callback(shards.stop)
            # Senders hold their events while we are away, so closing waits once for `grace` when we are back.
            not_before, pause = None, 0.0
            while not self._stopping.wait(pause):
                lease.check()
                pause = _TICK
                try:
                    upcoming = next_windows(self._ledger, self._registration)
                    self._watch(lease.epoch, shards.ask("status", upcoming))
                    if (now := self._clock.now()) is None:
                        jump = f"Redis's clock jumped by {self._clock.jump // SECOND:,} s"
                        self._note("paused by a clock jump", f"{jump}; no window closes until it is put back, or "
                                   "this process is restarted to accept the new time")  # fmt: skip
                        continue
                    if not_before is None:
                        self._ledger.server.check_durable()
                        not_before = now + self._grace
                    pause = self._close_next(lease.epoch, shards, publisher, upcoming, now, not_before)
                except ShardsRecoveringError:
                    self._note("recovering a shard")
                except UnavailableError as error:
                    self._note("waiting for Redis", str(error))
                    not_before = None

    def _watch(self, epoch: int, statuses: list[ShardStatus]) -> None:
        """A full shard refuses senders. It never drops events: one user could then crowd out another."""
        full = any(status.cells >= self._settings.limits.cells for status in statuses)
        if full != self._full:
            # A fault halfway through leaves it unknown which logs were told.
            self._full = None
            for each in self._logs:
                each.mark_full(epoch, full)
            self._full = full
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            record_shards(self._ledger, self._registration, [vars(status) for status in statuses])
            self._reported = time.monotonic()

    def _close_next(
        self,
        epoch: int,
        shards: ShardSet,
        publisher: Publisher,
        upcoming: dict[str, int],
        now: int,
        not_before: int,
    ) -> float:
        """Release the next window if it is due. Returns the seconds to wait before looking again."""
        waiting = [
            (schedule.end(upcoming[name]), name, upcoming[name])
            for name, schedule in self._schedules.items()
            if upcoming[name] < schedule.stop
        ]
        if not waiting:
            self._note("ended", "the budget's period is over, and all its windows are released")
            return _TICK
        self._note("leading", "closing windows" if self.state != "starting" else None)
        end, metric, window = min(waiting)
        due = max(end + self._grace, not_before)
        if now < due:
            return min((due - now) / SECOND, _TICK)
        # 1. Seal every log. 2. The shards read up to the seals. 3. Noise, charge and publish.
        for each in self._logs:
            each.seal(epoch, Seal(metric, window + 1))
        if self._registration.spec.metrics[metric].mode:
            publisher.publish_carried(metric, window, shards.ask)
        else:
            publisher.publish(metric, window, lambda: shards.ask("close", metric, window))
        return 0
