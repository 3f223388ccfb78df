"""`serve` without its HTTP: the intake and the coordinator of each stream."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NoReturn

from stream_dp.engine.cluster.actors import NO_RAY
from stream_dp.engine.serve.coordinator import Coordinator, Settings
from stream_dp.engine.serve.intake import Intake
from stream_dp.errors import ServiceError, StreamDPError, UnavailableError, UsageError
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.model import Spec
from stream_dp.spec.times import SECOND, format_instant
from stream_dp.store.ledger.lease import note_ingesting
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registry import DEFAULT_PARTITIONS, Registrar, Registration
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.log.log import Log
from stream_dp.store.log.opening import open_logs
from stream_dp.store.redis.connection import Server

log = logging.getLogger(__name__)

_STOP_SECONDS = 20


@dataclass(frozen=True)
class Options:
    """`logs` are URLs of Redis servers for the event log; without any it is kept beside the ledger."""

    settings: Settings = field(default_factory=Settings)
    logs: Sequence[str] = field(default=(), repr=False)
    forget_logs: bool = False
    ingest_only: bool = False


@dataclass(frozen=True)
class Stream:
    registration: Registration
    logs: tuple[Log, ...]
    intake: Intake
    releases: ReleaseStore
    coordinator: Coordinator | None


class Service:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self.ledger = ledger
        self.limits = settings.limits
        self.streams: dict[str, Stream] = {}
        self._failures: queue.SimpleQueue[StreamDPError] = queue.SimpleQueue()

    def coordinate(self, coordinator: Coordinator) -> None:
        try:
            coordinator.run()
        except StreamDPError as error:
            self._failures.put(error)
        except Exception as error:
            self._failures.put(ServiceError(f"the coordinator stopped on an unforeseen {type(error).__name__}"))
            raise

    def check(self, seconds: float = 0) -> None:
        """Raise what has gone wrong that no retry can mend, waiting this long for it."""
        with suppress(queue.Empty):
            raise self._failures.get(timeout=seconds)
        # A process that only ingests has no coordinator to notice any of this.
        with suppress(UnavailableError):
            for name in self.streams:
                note_ingesting(self.ledger, name)
            logs = [each for stream in self.streams.values() for each in stream.logs]
            for each in logs:
                each.check_current()
            for server in {self.ledger.server, *(each.server for each in logs)}:
                server.check_durable()

    def wait(self) -> NoReturn:
        while True:
            self.check(1)


def registrar_for(ledger: Ledger, settings: Settings) -> Registrar:
    now = ledger.server.now()
    return Registrar(ledger, now // SECOND * SECOND, now, max(DEFAULT_PARTITIONS, 2 * settings.cluster.size))


@contextmanager
def open_service(specs: Sequence[Spec], ledger: Ledger, options: Options) -> Iterator[Service]:
    settings = _placed(options, ledger)
    with ExitStack() as stack:
        servers = [Server(url) for url in options.logs]
        for server in servers:
            stack.callback(server.close)
            server.check_durable()

        for preview in registrar_for(ledger, settings).preview(specs):
            _refuse_if_never_served_and_over(preview, ledger)
        if not options.ingest_only:
            stack.enter_context(settings.cluster.session())
        service = Service(ledger, settings)
        threads = []
        for registration in registrar_for(ledger, settings).register(specs):
            logs = open_logs(ledger, registration, servers or [ledger.server], options.forget_logs)
            if settings.cluster.size > registration.partitions:
                log.warning("%s: has %d partitions, and so at most that many shards", registration.name,
                            registration.partitions)  # fmt: skip
            coordinator = None if options.ingest_only else Coordinator(registration, ledger, logs.logs, settings)
            intake = Intake(registration, ledger, logs, settings.limits)
            releases = ReleaseStore(ledger, registration.name)
            service.streams[registration.name] = Stream(registration, logs.logs, intake, releases, coordinator)
            if coordinator:
                threads.append(threading.Thread(target=service.coordinate, args=[coordinator], daemon=True))
                stack.callback(threads[-1].join, _STOP_SECONDS)
                stack.callback(coordinator.stop)
                threads[-1].start()
        yield service


def _placed(options: Options, ledger: Ledger) -> Settings:
    """Shards read the log themselves, and one in memory can be read only from this process."""
    settings = options.settings
    if not ledger.server.in_memory:
        return settings
    if settings.cluster.is_remote or options.logs:
        raise UsageError("--state memory keeps everything in this process; leave out --ray and --log")
    return replace(settings, cluster=replace(settings.cluster, ray=NO_RAY))


def _refuse_if_never_served_and_over(preview: Registration, ledger: Ledger) -> None:
    """A stream with releases may still be served for its readers."""
    schedules = [Schedule.of(preview.spec, name) for name in preview.spec.metrics]
    end = max(schedule.windows.start(schedule.stop) for schedule in schedules)
    if end <= ledger.server.now() and not ReleaseStore(ledger, preview.name).metrics():
        raise preview.spec.error(
            "budget.period",
            f"ended at {format_instant(end)}, so no window is left to serve. Use `stream-dp run` for past "
            "events, or change budget.start, or set renew = true",
        )
