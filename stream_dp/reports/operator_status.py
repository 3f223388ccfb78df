"""A served stream's exact figures, for the operator alone. They are all in Redis, so every process agrees."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stream_dp.ingest import report
from stream_dp.ingest.from_spec import fields_of
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.revisions import Revision, label_of
from stream_dp.spec.times import SECOND
from stream_dp.store.ledger.lease import lease_holder
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.log.log import REFUSED, Log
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
class RevisionRows:
    """The rows of one definition of a metric. `matches_nothing` says that `filter` has refused every row."""

    revision: int
    used: int
    left_out: dict[str, int]
    filter: str | None
    matches_nothing: bool


@dataclass(frozen=True)
class RejectedRows:
    """`field` is None for rows that could not be cut into fields."""

    field: str | None
    cause: str
    count: int


@dataclass(frozen=True)
class RefusedRequests:
    """`latest_cause` is None once the latest is an hour old."""

    status: int
    count: int
    latest_cause: str | None


@dataclass(frozen=True)
class OperatorStatus:
    """`time` is Redis's, in seconds. `overdue` is how long each metric's next release has been due, in seconds.

    `fields_never_seen` has the fields that the spec reads and no row has had, each with advice if there is any.
    `metrics` counts rows over all of a metric's revisions, and `revisions` for each one.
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
    revisions: dict[str, list[RevisionRows]]
    rejected: list[RejectedRows]
    refused: list[RefusedRequests]


def read_operator_status(ledger: Ledger, registration: Registration, logs: Sequence[Log]) -> OperatorStatus:
    states, now, spec = [log.state() for log in logs], ledger.server.now(), registration.spec
    counts = Counter[str]()
    for state in states:
        counts.update(state.rows)
    overdue = {}
    for metric, window in next_windows(ledger, registration).items():
        schedule = Schedule.of(spec, metric)
        due = schedule.end(window) + spec.stream.grace.typical if window < schedule.stop else now
        extended = (state.extended_until for state in states if window >= state.extended_from.get(metric, 0))
        due = max([due, *extended])
        overdue[metric] = max(now - due, 0) / SECOND
    revisions = {name: _revision_rows(own, counts) for name, own in registration.revisions.items()}
    return OperatorStatus(
        registration.name,
        now / SECOND,
        [RowCounts(name.partition(":")[0], name.partition(":")[2], counts[name]) for name in _FATES],
        sum(state.bytes for state in states),
        recorded_shards(ledger, registration),
        lease_holder(ledger, registration.name),
        overdue,
        _metric_rows(revisions, logs),
        _never_seen(fields_of(registration.counted).wanted.fields, counts, logs),
        revisions,
        [_rejected(name, count) for name, count in _starting(report.CAUSE, counts)],
        [_refused(int(status), count, logs) for status, count in _starting(REFUSED, counts)],
    )


def _starting(prefix: str, counts: Counter[str]) -> list[tuple[str, int]]:
    return [(name.removeprefix(prefix), count) for name, count in counts.most_common() if name.startswith(prefix)]


def _rejected(name: str, count: int) -> RejectedRows:
    field, cause = json.loads(name)
    return RejectedRows(field, cause, count)


def _refused(status: int, count: int, logs: Sequence[Log]) -> RefusedRequests:
    return RefusedRequests(status, count, next(filter(None, (log.latest_refusal(status) for log in logs)), None))


def _revision_rows(served: Sequence[Revision], counts: Counter[str]) -> list[RevisionRows]:
    """Oldest first. The filter is known only for the revisions that are still served."""
    filters, found = {each.number: _filter(each) for each in served}, []
    for number in range(1, served[-1].number + 1):
        label = label_of(served[-1].metric, number)
        used = counts[report.reach_counter(label, report.USED)]
        left_out = {reason: counts[report.reach_counter(label, reason)] for reason in report.REASONS}
        is_unmatched = left_out["where"] > 0 and not used + left_out["value"] + left_out["key"]
        found.append(RevisionRows(number, used, left_out, filters.get(number), is_unmatched))
    return found


def _filter(revision: Revision) -> str | None:
    if revision.metric in revision.spec.conditions:
        return str(revision.spec.conditions[revision.metric])
    listed = revision.definition.where.items()
    return " and ".join(f"{field} in ({', '.join(map(repr, values))})" for field, values in listed) or None


def _never_seen(fields: Sequence[str], counts: Counter[str], logs: Sequence[Log]) -> dict[str, str]:
    lacking = [field for field in fields if not counts[report.field_counter(field)]] if counts[report.SEARCHED] else []
    advice = {
        name: text for log in logs for name, text in log.near_misses([(f, report.ABSENT) for f in lacking]).items()
    }
    return {field: advice.get((field, report.ABSENT), [""])[0] for field in lacking}


def _metric_rows(metrics: dict[str, list[RevisionRows]], logs: Sequence[Log]) -> dict[str, MetricRows]:
    found = {
        metric: MetricRows(
            sum(each.used for each in own),
            {reason: sum(each.left_out[reason] for each in own) for reason in report.REASONS},
            {},
        )
        for metric, own in metrics.items()
    }
    lost = [(metric, reason) for metric in metrics for reason, rows in found[metric].left_out.items() if rows]
    lost += [(metric, reason) for metric in metrics for reason in (report.STEPS, report.ENTRY)]
    for log in logs:
        for (metric, reason), (seen, listed) in log.near_misses(lost).items():
            found[metric].near_misses[reason] = {"seen": seen, "listed": listed}
    return found
