"""The open windows of one set of users. Files and the log both end here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.bounding.window_state import Bounder, Layout, Snapshot, WindowState, bound_by_window
from stream_dp.spec.model import Spec

# Small batches wait until they make this many numbers, since each call of the kernel has a fixed cost.
WAITING_NUMBERS = 2**20


def layouts_of(spec: Spec) -> dict[str, Layout]:
    return {name: Layout.of(metric, spec.key_count(name)) for name, metric in spec.metrics.items()}


class OpenWindows:
    def __init__(
        self,
        layouts: Mapping[str, Layout],
        snapshots: Mapping[tuple[str, int], Snapshot] | None = None,
        most_waiting: int = WAITING_NUMBERS // 16,
    ) -> None:
        self._most_waiting = most_waiting
        self._layouts = layouts
        self._waiting: defaultdict[str, list[Batch]] = defaultdict(list)
        self._waiting_numbers = 0
        self._windows = {
            (metric, window): WindowState(layouts[metric], snapshot)
            for (metric, window), snapshot in (snapshots or {}).items()
            if metric in layouts
        }
        self._weight = sum(state.weight for state in self._windows.values())

    @property
    def cells(self) -> int:
        """What the windows hold, with a vector's cell counted as several."""
        return self._weight

    def add(self, batches: Mapping[str, Batch]) -> None:
        """A batch for a metric that the spec no longer has is dropped."""
        for metric in batches.keys() & self._layouts.keys():
            self._waiting[metric].append(batches[metric])
            self._waiting_numbers += 3 * len(batches[metric]) + batches[metric].value.size + 100
        if self._waiting_numbers >= self._most_waiting:
            self.settle()

    def settle(self) -> None:
        for metric, batches in self._waiting.items():
            for window, batch in Batch.concatenate(batches).by_window():
                state = self._windows.get((metric, window))
                if state is None:
                    state = self._windows[metric, window] = WindowState(self._layouts[metric])
                self._weight -= state.weight
                state.add(batch)
                self._weight += state.weight
        self._waiting.clear()
        self._waiting_numbers = 0

    def shed(self) -> None:
        """Call this before giving up for lack of room, or one user with endless keys could stop all others."""
        for state in self._windows.values():
            state.shed()
        self._weight = sum(state.weight for state in self._windows.values())

    def totals(self, metric: str, window: int, bound: Bounder = bound_by_window) -> Totals:
        self.settle()
        return (self._windows.get((metric, window)) or WindowState(self._layouts[metric])).totals(bound)

    def forget(self, metric: str, window: int) -> None:
        if state := self._windows.pop((metric, window), None):
            self._weight -= state.weight

    def forget_before(self, first_kept: Mapping[str, int]) -> bool:
        """Returns whether there was anything to forget."""
        self.settle()
        past = [(metric, window) for metric, window in self._windows if window < first_kept.get(metric, 0)]
        for metric, window in past:
            self.forget(metric, window)
        return bool(past)

    def snapshots(self) -> dict[tuple[str, int], Snapshot]:
        self.settle()
        return {key: state.snapshot() for key, state in self._windows.items()}
