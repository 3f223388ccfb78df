"""One request's events into the log. It keeps no state that another process would need."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from stream_dp.engine.limits import Limits
from stream_dp.engine.serve.deadlines import Deadlines
from stream_dp.errors import InputError
from stream_dp.ingest.columns import Columns, Fields
from stream_dp.ingest.events import Admission, EventReader, fields_of
from stream_dp.ingest.report import LATE, PARTLY_LATE, Report
from stream_dp.spec.times import SECOND
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.log.envelope import pack_events
from stream_dp.store.log.log import Append, LateEventsError, Log, Receipt
from stream_dp.store.log.opening import Logs

Reply = dict[str, Any]


class KeyReusedError(InputError):
    """An idempotency key came again with another body."""


@dataclass(frozen=True)
class Request:
    """`read` parses `body`. `arrived` is from `Deadlines.arrival`. `key` is the sender's idempotency key."""

    body: bytes
    read: Callable[[Fields], Iterable[Columns]]
    arrived: int
    key: str | None = None


class Intake:
    def __init__(self, registration: Registration, logs: Logs, deadlines: Deadlines, limits: Limits) -> None:
        self._registration = registration
        self._deadlines = deadlines
        self._logs = logs
        self._limits = limits
        self._fields = fields_of(registration.spec)
        self._reader = EventReader(registration.spec, registration.secret)
        self._turns = itertools.cycle(logs.logs)
        # What was last seen of each log's seals and extension. The log itself has the last word.
        self._states = {log.id: log.state() for log in logs.logs}
        self._first_served = {log_id: state.first_open for log_id, state in self._states.items()}

    def accept(self, request: Request) -> Reply:
        """Returns once every event that the reply calls accepted is on Redis's disk."""
        key = body = ""
        if request.key is None:
            log = next(self._turns)
        else:
            key = self._digest(request.key.encode(errors="replace"))
            body = self._digest(request.body)
            log = self._logs.logs[int(key, 16) % len(self._logs.logs)]
            if (earlier := self._receipt_elsewhere(key, log, request.arrived)) is not None:
                return _repeat(earlier, body)
        columns = list(request.read(self._fields))
        while True:
            append, report = self._judge(columns, request.arrived, log)
            reply = report.reply()
            content = msgspec.json.encode([body, reply])
            receipt = Receipt(key, content, self._limits.receipt_seconds) if key else None
            try:
                earlier = log.append(replace(append, receipt=receipt), self._limits.backlog_bytes)
            except LateEventsError:
                self._states[log.id] = log.state()
            else:
                return reply if earlier is None else _repeat(earlier, body)

    def _digest(self, data: bytes) -> str:
        digest = hashlib.sha256(self._registration.secret)
        digest.update(data)
        return digest.hexdigest()[:32]

    def _receipt_elsewhere(self, key: str, chosen: Log, now: int) -> bytes | None:
        """For a while after the set of logs has changed, a retry may have gone to another the first time."""
        if now - self._logs.changed_at > self._limits.receipt_seconds * SECOND:
            return None
        return next(filter(None, (log.receipt(key) for log in self._logs.logs if log is not chosen)), None)

    def _judge(self, columns: list[Columns], arrived: int, log: Log) -> tuple[Append, Report]:
        """No row is called late before the log has been asked whether its deadline was extended."""
        admission = self._admission(arrived, log)
        append, report = self._events(columns, admission)
        if report.count(LATE) or report.rows[PARTLY_LATE]:
            # In this order, an extension that is recorded meanwhile is seen either as due or in the log.
            extension_due = self._deadlines.extension_due
            self._states[log.id] = log.state()
            if (current := self._admission(arrived, log, extension_due)) != admission:
                return self._events(columns, current)
        return append, report

    def _admission(self, arrived: int, log: Log, extension_due: bool = False) -> Admission:
        state, first_served = self._states[log.id], self._first_served[log.id]
        by_clock = self._deadlines.first_in_time(arrived, state, extension_due)
        in_time = {name: max(window, first_served.get(name, 0)) for name, window in by_clock.items()}
        first_open = {name: max(window, state.first_open.get(name, 0)) for name, window in in_time.items()}
        return Admission(self._registration.spec.budget.start or 0, self._reader.end, arrived, in_time, first_open)

    def _events(self, columns: list[Columns], admission: Admission) -> tuple[Append, Report]:
        report = Report()
        tables = (table for each in columns for table in self._reader.tables(each, admission, report))
        envelopes, earliest = pack_events(tables, self._registration.partitions)
        return Append(envelopes, earliest, +report.rows, None), report


def _repeat(receipt: bytes, body: str) -> Reply:
    first_body, reply = msgspec.json.decode(receipt, type=tuple[str, Reply])
    if first_body != body:
        raise KeyReusedError("this Idempotency-Key was used before with another body; give each batch its own key")
    return reply
