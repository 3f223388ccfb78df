"""A served stream's exact figures, for the operator alone. They are all in Redis, so every process agrees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stream_dp.ingest import report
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
class Rows:
    fate: str
    cause: str
    count: int


@dataclass(frozen=True)
class OperatorStatus:
    """`time` is Redis's, in seconds. `overdue` is how long each metric's next release has been due, in seconds."""

    stream: str
    time: float
    rows: list[Rows]
    log_bytes: int
    shards: list[dict[str, int]]
    lease: str | None
    overdue: dict[str, float]


def read_operator_status(ledger: Ledger, registration: Registration, logs: Sequence[Log]) -> OperatorStatus:
    states, now, spec = [log.state() for log in logs], ledger.server.now(), registration.spec
    counts = Counter(dict.fromkeys(_FATES, 0))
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
        [Rows(name.partition(":")[0], name.partition(":")[2], count) for name, count in counts.items()],
        sum(state.bytes for state in states),
        recorded_shards(ledger, registration),
        lease_holder(ledger, registration.name),
        overdue,
    )
