"""One metric's events, laid out once so that the release's own code can bound them under many limits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.kernels.grouping import Owners
from stream_dp.privacy.bounding.parts import total_width
from stream_dp.privacy.bounding.texts import TextIndex
from stream_dp.privacy.bounding.window_state import Layout, Tally, UserCells, WindowState
from stream_dp.privacy.noise.noisy import Floats
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.metric import Level
from stream_dp.spec.model import Spec
from stream_dp.spec.times import DAY, FIRST_YEAR, LAST_YEAR
from stream_dp.tuning.truth import one_event_a_user, true_statistic

Integers = NDArray[np.int64]

# Every running total holds every key so far, so only this many windows, evenly spread, are scored.
SCORED_TOTALS = 16
# The error of a variance is a fourth power of the values, which must stay finite.
_LARGEST_VALUE = 1e70
# A few rows with stray times must not make a short sample look long.
_STRAY_FRACTION = 0.001
_YEAR = 365 * DAY


@dataclass(frozen=True, repr=False)
class ScoredRows:
    """The (window, key) pairs that have events and share one noise scale. `empty` more pairs have none.

    `step` is the window's place in the period if they are running totals.
    """

    step: int
    empty: int
    events: Integers
    truth: dict[str, Floats]


class Sample:
    """The first window with an event begins a period of `scheduled` windows, and further periods follow it."""

    def __init__(self, level: Level, listed_keys: int, scheduled: int, events: Batch) -> None:
        metric = level.metric
        self._level, self._metric, self.scheduled = level, metric, scheduled
        self._accumulates = spending_for(metric).accumulates
        self.keys, self._hashes = listed_keys, np.empty(0, np.uint64)
        key = events.key
        if events.texts is not None:
            index = TextIndex()
            key = index.add(events.texts)[key]
            self.keys, self._hashes = len(index.texts), index.texts.hashes
        kept = _main_stretch(events.window, scheduled)
        self.strays = len(events) - len(kept)
        window = events.window[kept] - events.window[kept].min()
        self.events = Batch(events.user[kept], window, key[kept], _finite(events.value[kept]))
        if metric.every:
            self.events = _in_each_window(self.events, metric.steps)
        if metric.per_user:
            self.events = one_event_a_user(metric.per_user, self.events)
        self.windows = int(window.max()) + 1
        first, last = np.quantile(window, [_STRAY_FRACTION, 1 - _STRAY_FRACTION], method="nearest")
        self.busy_windows = int(last - first) + 1

        self._batches = dict(self.events.by_window())
        # For each window that is scored, its keys in the order of their rows.
        self._scored: dict[int, Integers] = {}
        self.rows = self._running_rows() if self._accumulates else [self._window_rows()]
        self._cells: tuple[object, list[tuple[Integers, Owners]]] = None, []

    def _rows(self, step: int, pairs: int, events: Batch, row: Integers) -> ScoredRows:
        counts = np.bincount(row)
        truth = {stat: true_statistic(stat, self._metric, events, row) for stat in self._metric.stats}
        return ScoredRows(step, 0 if self._level.discover else pairs - len(counts), counts, truth)

    def _window_rows(self) -> ScoredRows:
        self._scored = {window: np.unique(batch.key).astype(np.int64) for window, batch in self._batches.items()}
        place = np.searchsorted(list(self._batches), self.events.window)
        _, row = np.unique(place * self.keys + self.events.key, return_inverse=True)
        return self._rows(0, self.windows * self.keys, self.events, row)

    def _running_rows(self) -> list[ScoredRows]:
        windows, rows = list(self._batches), []
        for place in sorted({(i * len(windows) - 1) // SCORED_TOTALS for i in range(1, SCORED_TOTALS + 1)}):
            window, step = windows[place], windows[place] % self.scheduled
            events = self.events.take(
                np.flatnonzero((self.events.window >= window - step) & (self.events.window <= window))
            )
            self._scored[window], row = np.unique(events.key.astype(np.int64), return_inverse=True)
            rows.append(self._rows(step, self.keys, events, row))
        return rows

    def heaviest(self) -> tuple[int, int]:
        """The most keys of one user, and the most events of one user and key, in the time that bounds cover."""
        span = self.events.window // (self.scheduled if self._accumulates else 1)
        order = np.lexsort((self.events.key, self.events.user, span))
        new_user = (np.diff(span[order]) != 0) | (np.diff(self.events.user[order]) != 0)
        user = np.cumsum(np.append(False, new_user))
        starts = np.flatnonzero(np.append(True, new_user | (np.diff(self.events.key[order]) != 0)))
        return int(np.bincount(user[starts]).max()), int(np.diff(starts, append=len(order)).max())

    def bounded(self, level: Level) -> list[Integers]:
        """The exact totals, in steps, of each of `rows` under this level's bounds."""
        # Under `per_user`, `events` has one event for each user and key already.
        metric = level.metric.model_copy(update={"per_user": None, "totals": None})
        layout = Layout.of(replace(level, metric=metric), self.keys)
        hashes = frozen(self._hashes)
        sums, touched = np.zeros((self.keys, total_width(layout.parts)), np.int64), np.zeros(self.keys, np.bool_)
        totals, windows = [], zip(self._batches, self._cells_for(layout), strict=True)
        for _, period in itertools.groupby(windows, lambda each: each[0] // self.scheduled):
            sums[:] = 0
            bound = spending_for(metric).bounder()
            for window, cells in period:
                bound([Tally(UserCells(layout, *cells, hashes), None, sums, touched)])
                if (keys := self._scored.get(window)) is not None:
                    totals.append(sums[keys])
                    if not self._accumulates:
                        sums[keys] = 0
        return totals if self._accumulates else [np.concatenate(totals)]

    def _cells_for(self, layout: Layout) -> list[tuple[Integers, Owners]]:
        """Cells depend on how values are clamped, and on no other bound."""
        clamp = layout.metric.range, layout.level.max_norm
        if self._cells[0] != clamp:
            cells = []
            for batch in self._batches.values():
                # The batch has no texts, so discovered keys keep one number through all windows.
                state = WindowState(layout)
                state.add(batch)
                rows = state.snapshot().cells
                cells.append((rows, Owners.of(rows)))
            self._cells = clamp, cells
        return self._cells[1]


def samples_by_level(spec: Spec, name: str, events: Batch) -> list[Sample]:
    """The metric's events under its own keys, and then under those of each level of its `totals`."""
    layout, scheduled = Layout.with_totals(spec, name, bytes(16)), Schedule.of(spec, name).planned_windows
    events, firsts = events.compact() if layout.coarser else events, np.empty(0, np.int64)
    if layout.marks_first:
        events, firsts = replace(events, value=events.value[:, :-1]), np.flatnonzero(events.value[:, -1])
    samples = [Sample(layout.level, layout.keys, scheduled, events)]
    for level, projection in layout.coarser:
        keys, texts = projection(events.texts)
        coarser = replace(events, key=keys[events.key], texts=texts)
        samples.append(Sample(level.level, level.keys, scheduled, coarser.take(firsts) if level.by_row else coarser))
    return samples


def first_instant(times: Sequence[Integers], period: int) -> int:
    """When the sample begins. Placeholders, such as the year 1677 or 1970, must not move its windows."""
    known = np.concatenate([np.empty(0, np.int64), *times])
    known = known[(known >= (FIRST_YEAR - 1970) * _YEAR) & (known < (LAST_YEAR - 1970) * _YEAR)]
    return int(known[_main_stretch(known // DAY, period // DAY + 1)].min()) if len(known) else 0


def _main_stretch(window: Integers, scheduled: int) -> Integers:
    """The events of the busiest stretch of time that has no gap longer than a period."""
    windows = np.unique(window)
    stretch = np.searchsorted(windows[1:][np.diff(windows) > scheduled + 1], window, side="right")
    return np.flatnonzero(stretch == np.bincount(stretch).argmax())


def _in_each_window(events: Batch, steps: int) -> Batch:
    """Each event once for every rolling window that holds it, up to the window that ends with the sample."""
    rows, later = np.nonzero(events.window[:, None] + np.arange(steps) <= events.window.max())
    return replace(events.take(rows), window=events.window[rows] + later)


def _finite(values: Floats) -> Floats:
    """Every range is infinitely far from an infinity, so it stands for the furthest of the other values."""
    usual = np.abs(values) <= _LARGEST_VALUE
    if usual.all():
        return values
    return np.clip(values, values[usual].min(), values[usual].max()) if usual.any() else np.sign(values)
