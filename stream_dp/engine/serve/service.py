"""`serve` without its HTTP: the intake, the sealer and the coordinator of each stream."""

from __future__ import annotations

import logging
import math
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NoReturn

from stream_dp.engine.cluster.actors import NO_RAY
from stream_dp.engine.memory.limit import with_shards_that_fit
from stream_dp.engine.serve.clock import Clock
from stream_dp.engine.serve.coordinator import Coordinator, Settings, Team
from stream_dp.engine.serve.deadlines import Deadlines
from stream_dp.engine.serve.heartbeat import Heartbeat
from stream_dp.engine.serve.intake import Intake
from stream_dp.engine.serve.presence import Presence
from stream_dp.engine.serve.pulse import Pulse
from stream_dp.engine.serve.refusals import Refusals
from stream_dp.engine.serve.sealer import Sealer
from stream_dp.engine.serve.watch import RedisMonitor
from stream_dp.engine.warm_up import warm_up, warm_up_samplers
from stream_dp.errors import ServiceError, StreamDPError, UnavailableError, UsageError
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.model import Spec
from stream_dp.spec.revisions import NO_END
from stream_dp.spec.times import SECOND, format_instant
from stream_dp.store.capacity import Capacity
from stream_dp.store.ledger.lease import note_ingesting
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.ledger.registry import DEFAULT_PARTITIONS, Registrar
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.log.log import Log
from stream_dp.store.log.opening import close_logs_to_amend, next_windows, open_logs, refuse_newer_logs
from stream_dp.store.redis.connection import Server
from stream_dp.store.upkeep import storage_upkeep

log = logging.getLogger(__name__)

_STOP_SECONDS = 20
# Every process says once a second that it takes events. A longer silence before a start makes that a restart.
_RESTART_SECONDS = 2.5


@dataclass(frozen=True)
class Options:
    """`logs` are URLs of Redis servers for the event log; without any it is kept beside the ledger."""

    settings: Settings = field(default_factory=Settings)
    logs: Sequence[str] = field(default=(), repr=False)
    forget_logs: bool = False
    ingest_only: bool = False
    amend: bool = False


@dataclass(frozen=True)
class ServedStream:
    registration: Registration
    logs: tuple[Log, ...]
    deadlines: Deadlines
    intake: Intake
    releases: ReleaseStore
    coordinator: Coordinator | None
    refusals: Refusals


class Service:
    def __init__(self, ledger: Ledger, settings: Settings, capacity: Capacity, presence: Presence) -> None:
        self.ledger = ledger
        self.capacity = capacity
        self.limits = settings.limits
        self.streams: dict[str, ServedStream] = {}
        self._presence = presence
        self._failures: queue.SimpleQueue[StreamDPError] = queue.SimpleQueue()

    def start(self, worker: Coordinator | Sealer | RedisMonitor, stack: ExitStack) -> None:
        """Run it in a thread until the stack is closed."""
        role = type(worker).__name__.lower()

        def work() -> None:
            try:
                worker.run()
            except StreamDPError as error:
                self._failures.put(error)
            except Exception as error:
                self._failures.put(ServiceError(f"the {role} stopped on an unforeseen {type(error).__name__}"))
                raise

        thread = threading.Thread(target=work, name=role, daemon=True)
        stack.callback(thread.join, _STOP_SECONDS)
        stack.callback(worker.stop)
        thread.start()

    def check(self, seconds: float = 0) -> None:
        """Raise what has gone wrong that no retry can mend, waiting this long for it."""
        with suppress(queue.Empty):
            raise self._failures.get(timeout=seconds)
        # A process that only ingests has no coordinator to notice any of this.
        with suppress(UnavailableError):
            self._presence.renew()
            logs = [each for stream in self.streams.values() for each in stream.logs]
            for each in logs:
                each.check_current()
            for server in {self.ledger.server, *(each.server for each in logs)}:
                server.check_durable()
            self.capacity.watch()
            self.store_refusals()

    def store_refusals(self) -> None:
        for stream in self.streams.values():
            stream.refusals.store()

    def wait(self) -> NoReturn:
        while True:
            self.check(1)


def registrar_for(ledger: Ledger, settings: Settings, amend: bool = False) -> Registrar:
    now = ledger.server.now()
    return Registrar(ledger, now // SECOND * SECOND, now, max(DEFAULT_PARTITIONS, 2 * settings.cluster.size), amend)


def register(specs: Sequence[Spec], ledger: Ledger, options: Options) -> list[Registration]:
    """Pin the specs. If that amends a stream, the processes that serve it are shut out of its logs first."""
    budgets = [spec.budget.name for spec in specs]
    ledger.check_budgets(budgets)
    if options.amend:
        with ExitStack() as stack:
            servers = [stack.enter_context(closing(Server(url))) for url in options.logs] or [ledger.server]
            for preview in registrar_for(ledger, options.settings, amend=True).preview(specs):
                close_logs_to_amend(ledger, preview, servers, options.forget_logs)
    registrations = registrar_for(ledger, options.settings, options.amend).register(specs)
    ledger.note_budgets(budgets)
    return registrations


@contextmanager
def open_service(specs: Sequence[Spec], ledger: Ledger, options: Options) -> Iterator[Service]:
    settings = _placed(options, ledger)
    ledger.check_budgets([spec.budget.name for spec in specs])
    with ExitStack() as stack:
        servers = [Server(url, ledger.server.assume_durable) for url in options.logs]
        for server in servers:
            stack.callback(server.close)
            server.check_durable()

        for preview in registrar_for(ledger, settings, options.amend).preview(specs):
            refuse_newer_logs(preview.name, servers or [ledger.server])
            _refuse_if_never_served_and_over(preview, ledger)
        if not options.ingest_only:
            stack.enter_context(settings.cluster.session())
            settings.memory().check()
            warm_up_samplers(specs)
            stack.enter_context(storage_upkeep(ledger, [spec.stream.name for spec in specs]))
        warm_up()
        registrations = register(specs, ledger, options)
        presence = Presence(ledger, registrations, settings.elapsed)
        service = Service(ledger, settings, Capacity(ledger, servers), presence)
        team = Team(settings, len(specs))
        opened = [open_logs(ledger, each, servers or [ledger.server], options.forget_logs) for each in registrations]
        # Only now, so that starts which keep failing do not cut an outage into short pieces.
        heartbeat = Heartbeat(ledger, [each.name for each in registrations], stack.enter_context(Pulse()))
        service.start(watch := RedisMonitor(ledger.server, heartbeat), stack)
        for registration, logs in zip(registrations, opened, strict=True):
            if settings.cluster.size > registration.partitions:
                log.warning("%s: has %d partitions, and so at most that many shards", registration.name,
                            registration.partitions)  # fmt: skip
            spec, name = registration.spec, registration.name
            upcoming = next_windows(ledger, registration)
            registration = registration.only({metric: range(window, NO_END) for metric, window in upcoming.items()})
            clock = Clock(ledger.server.now, settings.elapsed, max_jump=math.inf)
            deadlines = Deadlines(spec, logs.logs, clock, heartbeat)
            if note_ingesting(ledger, name) > _RESTART_SECONDS:
                deadlines.ask_to_extend()
            presence.add(name, logs.logs)
            heartbeat.add(logs.logs)
            intake, coordinator = (
                Intake(registration, logs, deadlines, settings.limits, service.capacity, presence),
                None,
            )
            service.start(sealer := Sealer(spec, ledger.server, logs.logs, deadlines, settings.seal_margin), stack)
            watch.add(sealer)
            if not options.ingest_only:
                service.start(coordinator := Coordinator(registration, ledger, logs.logs, sealer, team), stack)
            releases = ReleaseStore(ledger, name)
            service.streams[name] = ServedStream(
                registration, logs.logs, deadlines, intake, releases, coordinator, Refusals(logs.logs[0])
            )
        stack.callback(service.store_refusals)
        # The heartbeat ends first, so that a slow last release does not shorten the outage that follows.
        stack.callback(watch.stop)
        yield service


def _placed(options: Options, ledger: Ledger) -> Settings:
    """Shards read the log themselves, and one in memory can be read only from this process."""
    cluster, limits = options.settings.cluster, options.settings.limits
    if ledger.server.in_memory:
        if cluster.is_remote or options.logs:
            raise UsageError("--state memory keeps everything in this process; leave out --ray and --log")
        cluster = replace(cluster, ray=NO_RAY)
    return replace(options.settings, cluster=with_shards_that_fit(cluster, limits.memory, limits.bytes_in_progress))


def _refuse_if_never_served_and_over(preview: Registration, ledger: Ledger) -> None:
    """A stream with releases may still be served for its readers."""
    schedules = [Schedule.of(preview.spec, name) for name in preview.spec.metrics]
    end = max(schedule.windows.start(schedule.stop) for schedule in schedules)
    if end <= ledger.server.now() and not ReleaseStore(ledger, preview.name).metrics():
        if all(schedule.until is not None for schedule in schedules):
            raise preview.spec.error(
                "metrics",
                f"all have ended by {format_instant(end)}, so no window is left to serve. Use `stream-dp run` for past "
                "events, or change their `end`",
            )
        raise preview.spec.error(
            "budget.period",
            f"ended at {format_instant(end)}, so no window is left to serve. Use `stream-dp run` for past "
            "events, or change budget.start, or set renew = true",
        )
