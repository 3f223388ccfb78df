"""Readable rows to one batch of events a metric. A row's fate depends on it, the spec and the clock."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_dp.ingest import report as fates
from stream_dp.ingest.columns import MAX_ERRORS, Columns, Fields, RowError
from stream_dp.ingest.keys import Coded, Listed, joined
from stream_dp.ingest.report import Report
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Spec

Mask = NDArray[np.bool_]


def fields_of(spec: Spec) -> Fields:
    stream, metrics = spec.stream, spec.metrics.values()
    return Fields(
        user=stream.user,
        time=stream.time,
        texts=tuple(dict.fromkeys(name for metric in metrics for name in (*metric.by, *metric.where))),
        numbers=tuple(dict.fromkeys(m.value for m in metrics if m.value and not m.dimensions)),
        vectors={m.value: m.dimensions for m in metrics if m.value and m.dimensions},
        time_format=stream.time_format,
        timezone=stream.timezone,
        decimal=stream.decimal,
    )


@dataclass(frozen=True)
class Admission:
    """Which times are taken: those in [start, end).

    `serve` also gives the time of arrival, and two windows for each metric: the earliest whose deadline had not
    passed then, and the earliest that still takes events. They differ only if the request was held up past a seal.
    """

    start: int
    end: int
    now: int | None = None
    first_in_time: Mapping[str, int] = field(default_factory=dict)
    first_open: Mapping[str, int] = field(default_factory=dict)


class EventReader:
    def __init__(self, spec: Spec, secret: bytes) -> None:
        self._spec = spec
        self._secret = secret
        self._schedules = {name: Schedule.of(spec, name) for name in spec.metrics}
        self._ends = {name: schedule.windows.start(schedule.stop) for name, schedule in self._schedules.items()}
        self._keys = {
            name: Listed(secret, spec.listed_keys(name))
            for name, metric in spec.metrics.items()
            if metric.by and not metric.discover
        }
        self._where = {
            name: {by: Listed(secret, values) for by, values in metric.where.items()}
            for name, metric in spec.metrics.items()
        }

    @property
    def end(self) -> int:
        """When the last window that the budget pays for ends."""
        return max(self._ends.values())

    def read(self, columns: Columns, admission: Admission) -> tuple[dict[str, Batch], Report]:
        report = Report(errors=list(columns.errors))
        report.rows.update(
            {
                fates.NO_USER: columns.no_user,
                fates.NO_TIME: columns.no_time,
                fates.UNREADABLE: columns.rejected,
            }
        )
        if len(columns.lines) == 0:
            return {}, report
        time = np.full(len(columns.lines), admission.now, np.int64) if columns.time is None else columns.time
        in_range = self._in_range(time, columns, admission, report)
        user = Coded.of(self._secret, columns.user)
        hashes = user.by_row(user.texts.hashes)

        @cache
        def coded(names: tuple[str, ...], distinct: bool = False) -> Coded:
            column = joined([columns.texts[name] for name in names])
            plain = not pa.types.is_dictionary(column.type)
            return Coded.of(self._secret, column.dictionary_encode() if distinct and plain else column)

        batches, (late, held_up, taken) = {}, np.zeros((3, len(time)), np.bool_)
        for name, metric in self._spec.metrics.items():
            grid = self._schedules[name].windows
            wanted = in_range if admission.end <= self._ends[name] else in_range & (time < self._ends[name])
            wanted, key = self._match(name, wanted, columns, coded, report)
            if name in admission.first_open:
                behind = time < grid.start(admission.first_open[name])
                late |= in_range & behind
                if admission.first_in_time[name] < admission.first_open[name]:
                    held_up |= in_range & behind & (time >= grid.start(admission.first_in_time[name]))
                wanted = wanted & ~behind
                taken |= wanted
            rows = slice(None) if wanted.all() else np.flatnonzero(wanted)
            if wanted.any():
                texts = coded(metric.by, True).texts if metric.discover else None
                value = _values(metric, columns, rows)
                batches[name] = Batch(hashes[rows], grid.indices(time[rows]), key[rows], value, texts)
        if late.any():
            report.rows[fates.PARTLY_LATE] = int(np.count_nonzero(late & taken & ~held_up))
            report.rows[fates.PARTLY_HELD_UP] = int(np.count_nonzero(held_up & taken))
            report.rows[fates.LATE] = int(np.count_nonzero(late & ~taken & ~held_up))
            report.rows[fates.HELD_UP] = int(np.count_nonzero(held_up & ~taken))
        report.rows[fates.ACCEPTED] = int(np.count_nonzero(in_range & ~late))
        return batches, report

    def _in_range(self, time: NDArray[np.int64], columns: Columns, admission: Admission, report: Report) -> Mask:
        inside = (time >= admission.start) & (time < admission.end)
        outside, stream = ~inside, self._spec.stream
        if admission.now is not None:
            ahead = time > admission.now + stream.max_ahead.typical
            if ahead.any():
                inside, outside = inside & ~ahead, outside & ~ahead
                report.rows[fates.AHEAD] = int(np.count_nonzero(ahead))
                cause = f"is more than {stream.max_ahead} in the future (stream.max_ahead); check the clock"
                errors = [RowError(line, stream.time, cause) for line in columns.lines[ahead][:MAX_ERRORS].tolist()]
                report.errors = sorted([*report.errors, *errors], key=lambda error: error.line)[:MAX_ERRORS]
        if outside.any():
            report.rows[fates.OUT_OF_RANGE] = int(np.count_nonzero(outside))
            report.outside = int(time[outside].min()), int(time[outside].max())
        return inside

    def _match(
        self, name: str, wanted: Mask, columns: Columns, coded: Callable[..., Coded], report: Report
    ) -> tuple[Mask, NDArray[np.int32]]:
        """The rows that a metric reads, and every row's key."""
        metric = self._spec.metrics[name]

        def keep(reason: str, passes: Mask, listed: Listed | None = None, column: Coded | None = None) -> Mask:
            kept = wanted & passes
            left = int(np.count_nonzero(kept))
            lost = int(np.count_nonzero(wanted)) - left
            report.reach[name, reason] += lost
            if listed and column and lost > left and (near := listed.near_miss(column, np.flatnonzero(wanted & ~kept))):
                report.near_keys[name] = near
            return kept

        for by, listed in self._where[name].items():
            wanted = keep("where", listed.positions(coded((by,))) >= 0, listed, coded((by,)))
        if metric.value and metric.dimensions:
            wanted = keep("value", columns.vectors[metric.value].present)
        elif metric.value:
            wanted = keep("value", ~np.isnan(columns.numbers[metric.value]))
        if metric.discover:
            column = coded(metric.by, True)
            key = column.by_row(np.arange(len(column.texts), dtype=np.int32))
            wanted = keep("key", column.by_row(np.diff(column.texts.offsets) > 0))
        elif metric.by:
            key = self._keys[name].positions(coded(metric.by))
            wanted = keep("key", key >= 0, self._keys[name], coded(metric.by))
        else:
            key = np.zeros(len(wanted), np.int32)
        report.reach[name, "used"] += int(np.count_nonzero(wanted))
        return wanted, key


def _values(metric: Metric, columns: Columns, rows: NDArray[np.int64] | slice) -> NDArray[np.float64]:
    if metric.value and metric.dimensions:
        vectors = columns.vectors[metric.value]
        return vectors.values.take((np.cumsum(vectors.present) - 1)[rows], axis=0)
    if metric.value and metric.bounds:
        return columns.numbers[metric.value][rows, None]
    return np.empty((len(columns.lines), 0))[rows]
