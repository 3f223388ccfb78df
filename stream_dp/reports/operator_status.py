"""A served stream's exact figures, for the operator alone. They are all in Redis, so every process agrees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stream_dp.ingest import report
from stream_dp.ingest.from_spec import fields_of
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.times import SECOND
from stream_dp.store.ledger.lease import lease_holder
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.log.log import Log
from stream_dp.store.log.opening import next_windows, recorded_shards

# Listed while still zero, so that a monitor sees the first such row as an increase.
_FATES = (
    report.ACCEPTED,
    report.PARTLY_LATE,
    report.PARTLY_HELD_UP,
    report.LATE,
    report.HELD_UP,
    report.NO_USER,
    report.NO_TIME,
    report.OUT_OF_RANGE,
    report.UNREADABLE,
    report.AHEAD,
)


@dataclass(frozen=True)
class RowCounts:
    fate: str
    cause: str
    count: int


@dataclass(frozen=True)
class MetricRows:
    """`left_out` counts rows by reason. `near_misses` has, by reason, a text seen lately and the listed one like it."""

    used: int
    left_out: dict[str, int]
    near_misses: dict[str, dict[str, str]]


@dataclass(frozen=True)
class OperatorStatus:
    """`time` is Redis's, in seconds. `overdue` is how long each metric's next release has been due, in seconds.

    `fields_never_seen` has the fields that the spec reads and no row has had, each with advice if there is any.
    """

    stream: str
    time: float
    rows: list[RowCounts]
    log_bytes: int
    shards: list[dict[str, int]]
    lease: str | None
    overdue: dict[str, float]
    metrics: dict[str, MetricRows]
    fields_never_seen: dict[str, str]


def read_operator_status(ledger: Ledger, registration: Registration, logs: Sequence[Log]) -> OperatorStatus:
    states, now, spec = [log.state() for log in logs], ledger.server.now(), registration.spec
    counts = Counter[str]()
    for state in states:
        counts.update(state.rows)
    overdue = {}
    for metric, window in next_windows(ledger, registration).items():
        schedule = Schedule.of(spec, metric)
        due = schedule.end(window) + spec.stream.grace.typical if window < schedule.stop else now
        overdue[metric] = max(now - due, 0) / SECOND
    return OperatorStatus(
        registration.name,
        now / SECOND,
        [RowCounts(name.partition(":")[0], name.partition(":")[2], counts[name]) for name in _FATES],
        sum(state.bytes for state in states),
        recorded_shards(ledger, registration),
        lease_holder(ledger, registration.name),
        overdue,
        _metric_rows(list(spec.metrics), counts, logs),
        _never_seen(fields_of(registration.counted).wanted.fields, counts, logs),
    )


def _never_seen(fields: Sequence[str], counts: Counter[str], logs: Sequence[Log]) -> dict[str, str]:
    lacking = [field for field in fields if not counts[report.field_counter(field)]] if counts[report.SEARCHED] else []
    advice = {
        name: text for log in logs for name, text in log.near_misses([(f, report.ABSENT) for f in lacking]).items()
    }
    return {field: advice.get((field, report.ABSENT), [""])[0] for field in lacking}


def _metric_rows(metrics: list[str], counts: Counter[str], logs: Sequence[Log]) -> dict[str, MetricRows]:
    found = {
        metric: MetricRows(
            counts[report.reach_counter(metric, report.USED)],
            {reason: counts[report.reach_counter(metric, reason)] for reason in report.REASONS},
            {},
        )
        for metric in metrics
    }
    lost = [(metric, reason) for metric in metrics for reason, rows in found[metric].left_out.items() if rows]
    for log in logs:
        for (metric, reason), (seen, listed) in log.near_misses(lost).items():
            found[metric].near_misses[reason] = {"seen": seen, "listed": listed}
    return found
