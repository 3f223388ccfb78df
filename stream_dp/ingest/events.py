"""Readable rows to tables of events. A row's fate depends on it, the spec and the clock.

`timing` says which rows a metric takes by their times, and `selection` by their fields. Here those answers are laid
side by side, so that each row is held once for all its metrics.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_dp.ingest import report as fates
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.census import Census
from stream_dp.ingest.columns import Columns
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.keys import Coded
from stream_dp.ingest.report import Report
from stream_dp.ingest.selection import Selected, Selection, TextColumns
from stream_dp.ingest.selections import selections_of
from stream_dp.ingest.timing import Admission, TimeSpan, Timing
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import LEFT_OUT, EventTable, Keys, View
from stream_dp.privacy.bounding.labels import labelled
from stream_dp.privacy.schedule import Grid, Schedule
from stream_dp.spec.model import Spec
from stream_dp.spec.revisions import counted_label, metric_of

# Rows are taken in slices whose tables hold at most about this many numbers.
_SLICE_NUMBERS = 2**22


class _Reading(NamedTuple):
    """What decides a metric's events. `end` is that of its last window, and `value` the field that it measures.

    `times` is set for a revision of an amended metric: the first instant of its windows, and the end of the last.
    """

    selection: Selection
    grid: Grid
    end: int
    value: str | None
    steps: int
    times: tuple[int, int] | None
    # Whether each event also says if it is its row's first, for the levels that count rows and not elements.
    marks_first: bool


@dataclass(frozen=True)
class _Found:
    """The rows of one slice that some metrics count. `first_open` is set if some may be overdue for their step."""

    metrics: tuple[str, ...]
    reading: _Reading
    selected: Selected
    first_open: int | None


class EventReader:
    def __init__(self, spec: Spec, secret: bytes) -> None:
        self._spec = spec
        self._secret = secret
        self.fields = fields_of(spec)
        self._readings: defaultdict[_Reading, list[str]] = defaultdict(list)
        for label, selection in selections_of(spec, secret).items():
            name = counted_label(label)
            metric, schedule = spec.metrics[name], Schedule.of(spec, name)
            value = metric.value if selection.is_counted and (metric.value_range or metric.dimensions) else None
            end = schedule.windows.start(schedule.stop)
            marks_first = selection.is_counted and any(spec.levels_by_row(name))
            span, grid = spec.spans.get(name), schedule.windows
            times = (
                (schedule.start(span.start), grid.start(min(span.stop, schedule.stop))) if span is not None else None
            )
            self._readings[_Reading(selection, grid, end, value, schedule.steps, times, marks_first)].append(label)
        self._slice_rows = max(_SLICE_NUMBERS // (1 + 3 * len(self._readings)), 1)

    @property
    def end(self) -> int:
        """When the last window that the budget pays for ends."""
        return max(reading.end for reading in self._readings)

    def tables(
        self, columns: Columns, admission: Admission, report: Report, census: Census | None = None
    ) -> Iterator[EventTable]:
        """The events, a slice of rows at a time. `report` is complete once the last table has been taken."""
        unread = {fates.NO_USER: columns.no_user, fates.NO_TIME: columns.no_time, fates.UNREADABLE: columns.rejected}
        own = Report(errors=list(columns.errors), lines=report.lines, causes=columns.causes.copy())
        own.rows.update(unread)
        own.found = set(columns.found)
        own.advice = dict(columns.advice)
        if census:
            census.add_rejected(columns, self._secret, admission)
        for first in range(0, len(columns.lines), self._slice_rows):
            yield from self._slice_tables(columns.slice(first, first + self._slice_rows), admission, own, census)
        report.add(own)

    def read(self, columns: Columns, admission: Admission) -> tuple[dict[str, Batch], Report]:
        """Each metric's events apart, which takes memory for rows times metrics."""
        report, found = Report(), defaultdict(list)
        for table in self.tables(columns, admission, report):
            for view in table.views:
                batch = table.batch(view)
                for metric in view.metrics if len(batch) else ():
                    found[metric].append(batch)
        return {metric: Batch.concatenate(batches) for metric, batches in found.items()}, report

    def _slice_tables(
        self, columns: Columns, admission: Admission, report: Report, census: Census | None
    ) -> Iterator[EventTable]:
        timing = Timing(self._spec.stream, columns, admission, report)
        user = Coded.of(self._secret, columns.user)
        hashes = user.by_row(user.texts.hashes)
        if census:
            census.everyone.add(hashes[timing.in_range])
        texts = TextColumns(self._secret, columns)
        # A vector is too large to leave room for in rows that lack it, so its metrics have a table of their own.
        # So do the metrics of each list field, whose rows are its elements.
        groups: defaultdict[tuple[str | None, str | None], list[_Found]] = defaultdict(list)
        for found in self._find(texts, admission, timing, report):
            metric = (selection := found.reading.selection).metric
            each = metric.each if selection.is_counted else None
            groups[found.reading.value if metric.dimensions else None, each].append(found)
        taken = np.zeros(len(hashes), np.bool_)
        for (vector, each), members in groups.items():
            counted = np.logical_or.reduce([found.selected.rows for found in members])
            if counted.any():
                rows = slice(None) if counted.all() else np.flatnonzero(counted)
                source, holders = (texts.by_element(each), columns.each[each].rows[rows]) if each else (texts, rows)
                taken[holders] = True
                yield _table(members, vector, source.columns, rows, holders, hashes[holders], timing.time[holders])
        timing.finish(taken)

    def _find(self, texts: TextColumns, admission: Admission, timing: Timing, report: Report) -> Iterator[_Found]:
        made: dict[tuple[Selection, TimeSpan | None, tuple[int, int] | None], Selected] = {}
        for reading, names in self._readings.items():
            # Metrics that read alike can still be sealed at different windows.
            by_windows = defaultdict(list)
            for label in names:
                name = metric_of(label)
                first_step = admission.first_steps.get(name, 0)
                windows = admission.first_in_time.get(name), admission.first_open.get(name), first_step
                by_windows[*windows, admission.spans.get(name)].append(label)
            for (first_in_time, first_open, first_step, span), metrics in by_windows.items():
                interval = TimeSpan.of(admission, reading.grid, reading.end, first_in_time, first_open)
                if reading.steps > 1 and first_open is not None:
                    oldest = max(first_open - reading.steps + 1, first_step)
                    interval = interval.reaching_back(reading.grid.start(oldest))
                interval = interval.within(*span) if span else interval
                cut = interval if timing.cuts(interval) else None
                if (selected := made.get((reading.selection, cut, reading.times))) is None:
                    # A revision answers only for its own times, so that no row is reported twice.
                    own = timing.in_range
                    if reading.times:
                        own = own & (timing.time >= reading.times[0]) & (timing.time < reading.times[1])
                    rows = own & timing.inside(cut) if cut else own
                    selected = made[reading.selection, cut, reading.times] = reading.selection.select(rows, texts)
                    if cut and reading.selection.is_counted:
                        selected.reach["window"] = int(np.count_nonzero(own & ~rows))
                for label in metrics:
                    report.add_reach(label, selected.reach, selected.near_misses)
                yield _Found(tuple(metrics), reading, selected, first_open if cut and reading.steps > 1 else None)


def _table(
    members: list[_Found],
    vector: str | None,
    columns: Columns,
    rows: Integers | slice,
    holders: Integers | slice,
    user: NDArray[np.uint64],
    time: Integers,
) -> EventTable:
    """The given rows, with one column for each distinct grid, selection and value.

    Under `each` they are elements, and `holders` has the row of each.
    """
    grids = _numbered([(found.reading.grid, found.first_open) for found in members])
    selected = _numbered([found.selected for found in members])
    texts = {id(each.texts): each.texts for each in selected if each.texts is not None}
    text_numbers = _numbered(list(texts))
    if vector:
        vectors = columns.vectors[vector]
        values = vectors.values.take((np.cumsum(vectors.present) - 1)[rows], axis=0)
        spans = {vector: (0, values.shape[1])}
    else:
        names = _numbered([found.reading.value for found in members if found.reading.value])
        values = _side_by_side([_counted_values(name, members, columns)[rows] for name in names], len(user), np.float64)
        spans = {name: (column, column + 1) for name, column in names.items()}
    views: defaultdict[tuple[int, int, tuple[int, int], int | None], list[str]] = defaultdict(list)
    timed = [each for each in selected if each.marks is not None]
    marks = {each: (column, column + 1) for column, each in enumerate(timed, values.shape[1])}
    if timed:
        values = np.column_stack([values, *(each.marks[rows] for each in timed if each.marks is not None)])
    for found in members:
        span = spans[found.reading.value] if found.reading.value else marks.get(found.selected, (0, 0))
        if found.reading.marks_first:
            own = np.column_stack([values[:, slice(*span)], _firsts(found.selected.rows[rows], holders)])
            values, span = np.hstack([values, own]), (values.shape[1], values.shape[1] + own.shape[1])
        text = text_numbers.get(id(found.selected.texts))
        views[grids[found.reading.grid, found.first_open], selected[found.selected], span, text].extend(found.metrics)
    return EventTable(
        tuple(View(tuple(metrics), *place) for place, metrics in views.items()),
        user,
        _side_by_side([labelled(grid.indices(time), first_open) for grid, first_open in grids], len(user), np.int64),
        _keys(list(selected), rows),
        values,
        tuple(texts.values()),
        # A time that no metric needs is never stored.
        time * np.logical_or.reduce([each.rows for each in timed])[rows] if timed else None,
    )


def _keys(selected: list[Selected], rows: Integers | slice) -> Keys:
    if len(selected) == 1:
        return selected[0].key[rows, None]
    # There can be hundreds of these columns, and most lists of keys are short.
    narrowest = np.min_scalar_type(-1 - max(int(each.key.max(initial=0)) for each in selected))
    return np.stack([np.where(each.rows, each.key, LEFT_OUT)[rows].astype(narrowest) for each in selected], axis=1)


def _firsts(counted: Mask, holders: Integers | slice) -> NDArray[np.float64]:
    """1 for the first element that is counted in each row, and 0 for the others."""
    assert not isinstance(holders, slice)
    firsts = np.zeros(len(counted))
    firsts[counted] = np.diff(holders[counted], prepend=-1) != 0
    return firsts


def _numbered(items: list[Any]) -> dict[Any, int]:
    return {item: number for number, item in enumerate(dict.fromkeys(items))}


def _side_by_side(columns: list[NDArray[Any]], rows: int, dtype: type[np.generic]) -> NDArray[Any]:
    if len(columns) == 1:
        return columns[0][:, None]
    return np.stack(columns, axis=1) if columns else np.empty((rows, 0), dtype)


def _counted_values(name: str, members: list[_Found], columns: Columns) -> NDArray[np.float64]:
    """A field's values. One that no metric measures is left out, so that it is never stored."""
    readers = [found.selected.rows for found in members if found.reading.value == name]
    if len(readers) == len(members):
        return columns.numbers[name]
    return np.where(np.logical_or.reduce(readers), columns.numbers[name], np.nan)
