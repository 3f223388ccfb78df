"""Requests' events into the log. It keeps no state that another process would need.

Small requests that wait together are read as one, and appended by one script. Each gets the reply that it would have
got alone. Whenever that is in doubt the group is halved, down to a single request, which takes the usual road.
"""

from __future__ import annotations

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from stream_dp.engine.limits import Limits
from stream_dp.engine.serve import merged
from stream_dp.engine.serve.deadlines import Deadlines
from stream_dp.engine.serve.near_misses import NearMisses
from stream_dp.engine.serve.presence import Presence
from stream_dp.errors import BacklogError, InputError, KeyReusedError, ServiceError
from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.columns import Columns
from stream_dp.ingest.events import EventReader
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.report import LATE, PARTLY_LATE, Report
from stream_dp.ingest.rows import read_pieces, read_rows
from stream_dp.ingest.small import SmallRows
from stream_dp.ingest.timing import Admission
from stream_dp.ingest.wanted import Wanted
from stream_dp.privacy.bounding.parts import parts_of, total_width
from stream_dp.spec.times import SECOND
from stream_dp.store.capacity import Capacity
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.log.envelope import pack_events
from stream_dp.store.log.log import Append, LateEventsError, Log, LogState
from stream_dp.store.log.opening import Logs
from stream_dp.store.log.receipts import Earlier, Receipt, Reply

__all__ = ["Intake", "Outcome", "Reply", "Request"]

# None says that the request is not stored, and is to be given to `accept` on its own.
Outcome = Reply | Exception | None

_MERGED_ROWS = 4096


@dataclass(slots=True)
class Request:
    """`pieces` cuts `body`. `arrived` is from `Deadlines.arrive`. `key` is the sender's idempotency key.

    `cut` gives the body's rows, if they can be read together with other requests'.
    """

    body: bytes
    pieces: Callable[[Wanted], Iterable[Piece]]
    arrived: int
    key: str | None = None
    cut: Callable[[Wanted], SmallRows | None] = lambda _: None


@dataclass(slots=True)
class _Member:
    """One request of a group. `key` and `body` are digests, or empty if it has no idempotency key."""

    arrived: int
    key: bytes
    body: bytes
    rows: SmallRows
    outcome: Outcome = None


class _DeadlineBetweenError(Exception):
    """A deadline lies between the first and the last arrival of a group."""


class Intake:
    def __init__(
        self,
        registration: Registration,
        logs: Logs,
        deadlines: Deadlines,
        limits: Limits,
        capacity: Capacity,
        presence: Presence,
    ) -> None:
        self._registration = registration
        self._deadlines = deadlines
        self._logs = logs
        self._limits = limits
        self._capacity = capacity
        self._presence = presence
        self._reader = EventReader(registration.counted, registration.secret)
        metrics = registration.counted.metrics.items()
        self._bytes_a_key = {
            name: 8 * total_width(parts_of(metric.finest)) for name, metric in metrics if metric.discover
        }
        self.wanted = self._reader.fields.wanted
        self._near_misses = NearMisses(self.wanted.fields)
        self._turns = itertools.cycle(logs.logs)
        # What was last seen of each log's seals and extension. The log itself has the last word.
        self._states = {log.id: log.state() for log in logs.logs}
        self._first_served = {log_id: state.first_open for log_id, state in self._states.items()}

    def choose_log(self, key: str | None) -> Log:
        """The key chooses, so that a retry finds its receipt through any process."""
        logs = self._logs.logs
        if key is None or len(logs) == 1:
            return next(self._turns)
        return logs[int.from_bytes(self._digest(key.encode(errors="replace"))) % len(logs)]

    def accept(self, request: Request, log: Log | None = None) -> Reply:
        """Returns once every event that the reply calls accepted is on Redis's disk."""
        log = log or self.choose_log(request.key)
        key, body = self._digests(request)
        if key and (earlier := self._receipts_elsewhere([key], log, request.arrived)):
            return _repeat(earlier[key], body)
        columns = list(read_pieces(request.pieces(self.wanted), self._reader.fields))
        while True:
            append, report = self._judge(columns, log, request.arrived)
            reply = report.reply()
            try:
                earlier = self._append(log, append, [Receipt(key, body, reply)] if key else [])
            except LateEventsError:
                self._states[log.id] = log.state()
            else:
                return _repeat(earlier[key], body) if earlier else reply

    def accept_together(self, requests: Sequence[Request], log: Log) -> list[Outcome]:
        """`log` is the one that `choose_log` gave for each of them."""
        members: list[_Member | None] = []
        groups: defaultdict[object, list[_Member]] = defaultdict(list)
        keys: set[bytes] = set()
        for request in requests:
            key, body = self._digests(request)
            # A key that comes twice must find the receipt of the first.
            if key in keys or (rows := self._cut(request)) is None:
                members.append(None)
                continue
            if key:
                keys.add(key)
            members.append(member := _Member(request.arrived, key, body, rows))
            groups[rows.find_cells].append(member)
        for group in groups.values():
            group.sort(key=attrgetter("arrived"))
            try:
                elsewhere = self._receipts_elsewhere([each.key for each in group if each.key], log, group[0].arrived)
                self._accept_group(_answer_repeats(group, elsewhere), log)
            except ServiceError as error:
                for member in group:
                    member.outcome = member.outcome or error
        return [member.outcome if member else None for member in members]

    def _cut(self, request: Request) -> SmallRows | None:
        try:
            return request.cut(self.wanted)
        except Exception:
            # Whatever it is, it comes again when this request is read alone, and so harms no other.
            return None

    def _accept_group(self, group: list[_Member], log: Log) -> None:
        """Give each member its outcome. They are in the order of their arrival."""
        while group:
            if (judged := self._judge_group(group, log)) is None:
                return self._accept_halves(group, log)
            append, replies = judged
            answered = list(zip(group, replies, strict=True))
            try:
                earlier = self._append(log, append, [Receipt(m.key, m.body, reply) for m, reply in answered if m.key])
            except LateEventsError:
                self._states[log.id] = log.state()
                continue
            except InputError:
                return self._accept_halves(group, log)
            except BacklogError as error:
                return self._refuse(answered, log, error)
            if not earlier:
                for member, reply in answered:
                    member.outcome = reply
                return None
            group = _answer_repeats(group, earlier)
        return None

    def _accept_halves(self, group: list[_Member], log: Log) -> None:
        if len(group) > 1:
            self._accept_group(group[: len(group) // 2], log)
            self._accept_group(group[len(group) // 2 :], log)

    def _refuse(self, answered: list[tuple[_Member, Reply]], log: Log, error: BacklogError) -> None:
        """The log has no room for them all. If it has none for the smallest, it has none for any."""
        if len(answered) == 1:
            answered[0][0].outcome = error
            return
        if 0 < len(empty := [member for member, reply in answered if not reply["accepted"]]) < len(answered):
            self._accept_group(empty, log)
            answered = [(member, reply) for member, reply in answered if reply["accepted"]]
        smallest, _ = min(answered, key=lambda each: each[1]["accepted"])
        rest = [member for member, _ in answered if member is not smallest]
        self._accept_group([smallest], log)
        if isinstance(smallest.outcome, BacklogError):
            for member in rest:
                member.outcome = error
        else:
            self._accept_group(rest[: len(rest) // 2], log)
            self._accept_group(rest[len(rest) // 2 :], log)

    def _judge_group(self, group: list[_Member], log: Log) -> tuple[Append, list[Reply]] | None:
        """None if these cannot be judged as one."""
        sizes = [len(member.rows.items) for member in group]
        if sum(sizes) > _MERGED_ROWS:
            return None
        try:
            rows = group[0].rows.find_cells([item for member in group for item in member.rows.items], self.wanted)
            columns = list(read_rows(rows, self._reader.fields))
            arrivals = np.repeat([member.arrived for member in group], sizes)
            append, report = self._judge(columns, log, group[0].arrived, arrivals)
        except ServiceError:
            raise
        except Exception:
            # A deadline lies between them, or one of them cannot be read.
            return None
        replies = merged.replies(report, sizes)
        return None if replies is None else (append, replies)

    def _digests(self, request: Request) -> tuple[bytes, bytes]:
        if request.key is None:
            return b"", b""
        return self._digest(request.key.encode(errors="replace")), self._digest(request.body)

    def _digest(self, data: bytes) -> bytes:
        digest = hashlib.sha256(self._registration.secret)
        digest.update(data)
        return digest.digest()[:16]

    def _append(self, log: Log, append: Append, receipts: list[Receipt]) -> dict[bytes, Earlier]:
        with self._capacity.appending():
            self._presence.require()
            return log.append(append, receipts, self._limits.receipt_seconds, self._limits.backlog_bytes)

    def _receipts_elsewhere(self, keys: list[bytes], chosen: Log, now: int) -> dict[bytes, Earlier]:
        """For a while after the set of logs has changed, a retry may have gone to another the first time."""
        seconds = self._limits.receipt_seconds
        if not keys or now - self._logs.changed_at > seconds * SECOND:
            return {}
        others = (log for log in self._logs.logs if log is not chosen)
        return {key: earlier for log in others for key, earlier in log.receipts(keys, seconds).items()}

    def _judge(
        self, columns: list[Columns], log: Log, arrived: int, arrivals: Integers | None = None
    ) -> tuple[Append, Report]:
        """No row is called late before the log has been asked whether its deadline was extended."""
        admission = self._shared_admission(arrived, arrivals, log)
        append, report = self._events(columns, admission)
        self._near_misses.note(report, log)
        if report.count(LATE) or report.rows[PARTLY_LATE]:
            # In this order, an extension that is recorded meanwhile is seen either as due or in the log.
            extension_due = self._deadlines.extension_due
            self._states[log.id] = log.state()
            if (current := self._shared_admission(arrived, arrivals, log, extension_due)) != admission:
                return self._events(columns, current)
        return append, report

    def _shared_admission(
        self, arrived: int, arrivals: Integers | None, log: Log, extension_due: bool = False
    ) -> Admission:
        """Open windows only move forward with time, so what holds for the first and last arrival holds for all."""
        state = self._states[log.id]
        admission = self._admission(arrived, log, state, extension_due)
        if arrivals is None:
            return admission
        if self._admission(int(arrivals[-1]), log, state, extension_due).first_in_time != admission.first_in_time:
            raise _DeadlineBetweenError
        return replace(admission, arrivals=arrivals)

    def _admission(self, arrived: int, log: Log, state: LogState, extension_due: bool) -> Admission:
        first_served, claimed = self._first_served[log.id], self._presence.claimed(self._registration.name)
        by_clock = self._deadlines.first_in_time(arrived, state, extension_due)
        in_time = {
            name: max(window, first_served.get(name, 0), claimed.get(name, 0)) for name, window in by_clock.items()
        }
        first_open = {name: max(window, state.first_open.get(name, 0)) for name, window in in_time.items()}
        start, first_steps = self._registration.spec.budget.start or 0, self._logs.first_steps
        return Admission(start, self._reader.end, arrived, in_time, first_open, first_steps=first_steps)

    def _events(self, columns: list[Columns], admission: Admission) -> tuple[Append, Report]:
        report = Report(lines=None if admission.arrivals is None else defaultdict(list))
        tables = (table for each in columns for table in self._reader.tables(each, admission, report))
        envelopes, earliest, weight = pack_events(tables, self._registration.partitions, self._bytes_a_key)
        return Append(envelopes, earliest, report.counters(), weight), report


def _answer_repeats(group: list[_Member], earlier: dict[bytes, Earlier]) -> list[_Member]:
    """Returns the members that are new."""
    for member in group if earlier else ():
        if member.key in earlier:
            try:
                member.outcome = _repeat(earlier[member.key], member.body)
            except KeyReusedError as error:
                member.outcome = error
    return [member for member in group if member.key not in earlier]


def _repeat(earlier: Earlier, body: bytes) -> Reply:
    if not body.startswith(earlier.body):
        raise KeyReusedError("this Idempotency-Key was used before with another body; give each batch its own key")
    return earlier.reply
