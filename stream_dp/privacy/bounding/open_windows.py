"""The open windows of one set of users. Files and the log both end here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import EventTable, View
from stream_dp.privacy.bounding.holding import OpenState, Rolling, closing_cells, open_state
from stream_dp.privacy.bounding.keying import StandingOf
from stream_dp.privacy.bounding.slices import Slice, bits_to_fit, bytes_to_close, in_slices
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.bounding.window_state import Bounder, Layout, Snapshot, bound_by_window, close_window
from stream_dp.spec.model import Spec
from stream_dp.spec.revisions import counted_label, sightings_label

# Small batches wait until they make this many numbers, since each call of the kernel has a fixed cost.
WAITING_NUMBERS = 2**20
# What Python's objects for one open window take, in cells.
WINDOW_CELLS = 40
_WINDOW_BYTES = 2048
# The owner is told each time that the windows have grown by this many cells.
_GROWTH_CELLS = 2**16
# Closing copies its keys a few times, and the allocator keeps that memory afterwards.
_TEXT_AT_ONCE = 4 * 2**20
# A metric with rolling windows has one state for all of them, which is kept under this number.
_ALL_WINDOWS = -1


def layouts_of(spec: Spec, secret: bytes = bytes(16)) -> dict[str, Layout]:
    """Wherever events are real, `secret` is the stream's. It hashes the keys of coarser levels."""
    layouts = {name: Layout.with_totals(spec, name, secret) for name in spec.metrics}
    with_entry = {name: layout for name, layout in layouts.items() if layout.metric.entry}
    return layouts | {sightings_label(name): replace(each, of_sightings=True) for name, each in with_entry.items()}


def totals_of(layout: Layout, window: int, held: Snapshot, bound: Bounder, standing_of: StandingOf | None) -> Totals:
    """Of the users in `held`, which has all that the window holds of each."""
    layout = layout.closing(window)
    return close_window(layout, closing_cells(layout, held, standing_of), bound)


class OpenWindows:
    def __init__(
        self,
        layouts: Mapping[str, Layout],
        snapshots: Mapping[tuple[str, int], Snapshot] | None = None,
        most_waiting: int = WAITING_NUMBERS // 16,
        on_growth: Callable[[], None] = lambda: None,
    ) -> None:
        """A few events can make many cells, so `on_growth` is called along the way. It may free some, or raise."""
        self._on_growth = on_growth
        self._growth = 0
        self._most_waiting = most_waiting
        self._layouts = layouts
        self._waiting: defaultdict[tuple[View, ...], list[EventTable]] = defaultdict(list)
        self._waiting_numbers = 0
        self._windows = {
            (metric, window): open_state(layouts[metric], snapshot)
            for (metric, window), snapshot in (snapshots or {}).items()
            if metric in layouts
        }
        self._weigh_all()

    def _weigh_all(self) -> None:
        self._weight = sum(state.weight for state in self._windows.values())
        self._bytes = sum(state.held_bytes for state in self._windows.values())

    def _weigh(self, state: OpenState, sign: int) -> None:
        self._weight += sign * state.weight
        self._bytes += sign * state.held_bytes

    @property
    def cells(self) -> int:
        """What the windows hold, with a vector's cell counted as several, and each window's own overhead."""
        return self._weight + WINDOW_CELLS * len(self._windows)

    @property
    def held_bytes(self) -> int:
        return self._bytes + _WINDOW_BYTES * len(self._windows) + 8 * self._waiting_numbers

    def discovered_keys(self) -> Iterator[tuple[str, int, Texts]]:
        """Of each metric and window. Rolling windows have theirs together."""
        for (metric, window), state in self._windows.items():
            if self._layouts[metric].discovers_keys and (texts := state.texts) is not None:
                yield metric, window, texts

    def cells_in(self, metric: str, window: int) -> int:
        """At least as many as the window has."""
        self.settle()
        state = self._windows.get((metric, window)) or self._windows.get((metric, _ALL_WINDOWS))
        return state.weight if state else 0

    def add_table(self, table: EventTable) -> None:
        """Events for a metric that the spec no longer has are dropped."""
        self._waiting[table.views].append(table)
        self._waiting_numbers += table.numbers + 100 + sum(len(texts.data) for texts in table.texts) // 8
        if self._waiting_numbers >= self._most_waiting:
            self.settle()

    def settle(self) -> None:
        self._waiting_numbers = 0
        while self._waiting:
            table = EventTable.concatenate(self._waiting.popitem()[1])
            for view in table.views:
                metrics = [metric for metric in view.metrics if metric in self._layouts]
                for window, batch in table.batch(view).by_stretch() if metrics else ():
                    for metric in metrics:
                        self._add(metric, window, batch)

    def _add(self, metric: str, window: int, batch: Batch) -> None:
        before = self.cells
        window = _ALL_WINDOWS if self._layouts[metric].metric.every else window
        state = self._windows.get((metric, window))
        if state is None:
            state = self._windows[metric, window] = open_state(self._layouts[metric])
        else:
            self._weigh(state, -1)
        state.add(batch)
        self._weigh(state, 1)
        self._growth += self.cells - before
        if self._growth >= _GROWTH_CELLS:
            self._growth = 0
            self._on_growth()

    def shed(self) -> None:
        """Call this before giving up for lack of room, or one user with endless keys could stop all others."""
        for state in self._windows.values():
            state.shed()
        self._weigh_all()

    def take_out(self) -> Iterator[tuple[str, int, Snapshot]]:
        """Give up each metric's cells of each label (see `labels`). Tables that still wait are left waiting."""
        while self._windows:
            (metric, window), state = self._windows.popitem()
            self._weigh(state, -1)
            for label, held in state.by_label() if isinstance(state, Rolling) else [(window, state.snapshot())]:
                yield metric, label, held

    def holds(self, metric: str, window: int) -> bool:
        """False if the window surely has no events here."""
        self.settle()
        return (metric, window) in self._windows or (metric, _ALL_WINDOWS) in self._windows

    def totals(
        self, metric: str, window: int, bound: Bounder = bound_by_window, standing_of: StandingOf | None = None
    ) -> Totals:
        """Of all users at once."""
        return totals_of(self._layouts[metric], window, self._held(metric, window), bound, standing_of)

    def in_slices(self, metric: str, window: int, users: Slice, most_bytes: int) -> Iterator[Snapshot]:
        """What the window holds of these users, in one or more parts that each take about `most_bytes` to close."""
        layout, held = self._layouts[metric], self._held(metric, window)
        text = 0 if held.texts is None else held.texts.data.nbytes
        bits = max(bits_to_fit(bytes_to_close(layout, held), most_bytes), bits_to_fit(text, _TEXT_AT_ONCE))
        return (part for _, part in in_slices(layout, held, users, bits))

    def _held(self, metric: str, window: int) -> Snapshot:
        self.settle()
        if isinstance(rolling := self._windows.get((metric, _ALL_WINDOWS)), Rolling):
            with self._reweighing(rolling):
                return rolling.window(window)
        state = self._windows.get((metric, window)) or open_state(self._layouts[metric])
        return state.window(window) if isinstance(state, Rolling) else state.snapshot()

    @contextmanager
    def _reweighing(self, state: OpenState) -> Iterator[None]:
        self._weigh(state, -1)
        try:
            yield
        finally:
            self._weigh(state, 1)

    def forget(self, metric: str, window: int) -> bool:
        """Drop what only this window needs; if windows roll, also earlier ones. Returns whether there was any."""
        if isinstance(rolling := self._windows.get((metric, _ALL_WINDOWS)), Rolling):
            with self._reweighing(rolling):
                forgot = rolling.forget_before(window + 1)
            if not rolling.is_empty:
                return forgot
            window = _ALL_WINDOWS
        states = [self._windows.pop((label, window), None) for label in (metric, sightings_label(metric))]
        for state in filter(None, states):
            self._weigh(state, -1)
        return any(states)

    def forget_before(self, first_kept: Mapping[str, int]) -> bool:
        """Returns whether there was anything to forget."""
        self.settle()
        held = {(counted_label(label), window) for label, window in self._windows}
        past = [(metric, window) for metric, window in held if window < first_kept.get(metric, 0)]
        return sum(self.forget(m, first_kept.get(m, 0) - 1 if w == _ALL_WINDOWS else w) for m, w in past) > 0

    def snapshots(self) -> dict[tuple[str, int], Snapshot]:
        self.settle()
        snapshots = {key: state.snapshot() for key, state in self._windows.items()}
        self._weigh_all()
        return snapshots
