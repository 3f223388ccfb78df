"""A release as programs see it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from stream_dp.showing.levels import release_html

if TYPE_CHECKING:
    import pyarrow as pa

# The fields that each level of a release has for itself.
_OF_ONE_LEVEL = ("windows_under_threshold", "keys", "stats", "parts", "range", "threshold", "caveats", "totals")
_LISTS = ("histogram", "funnel", "step_rate", "overall_rate", "furthest")


class Release:
    """One metric in one window, or a roll-up of several. The attributes are those of its JSON object.

    A field that the object leaves out has the value that stands here. Each level of `totals` is a `Release` too.
    """

    version: int = 1
    sequence: int | None = None
    stream: str
    metric: str
    start: datetime
    end: datetime
    timezone: str = "UTC"
    status: str
    reason: str | None = None
    budget: dict[str, Any] | None = None
    # True if no lasting ledger was charged, as with `--state memory`.
    trial: bool = False
    # Why some numbers may be further from the truth than their noise. Each statistic lists its own.
    caveats: list[str]

    # What the metric was defined as.
    revision: int = 1
    comparable_since: int = 1
    noise: Literal["gaussian", "laplace"] = "gaussian"
    every: str | None = None
    each: str | None = None
    other: str | None = None
    per_user: str | None = None
    # True for a mean without `per_user` whose bounds let no user count as more than one event.
    by_user: bool = False
    dimensions: int | None = None
    remember: bool | int = False
    cumulative: bool = False
    # Stated only beside `per_user` or `steps`.
    max_windows: int | None = None
    steps: list[str] | None = None
    within: str | None = None
    entry: dict[str, Any] | None = None
    bounds: dict[str, Any] | None = None

    # One level's numbers.
    keys: dict[str, list[str]]
    stats: dict[str, dict[str, Any]]
    parts: dict[str, dict[str, Any]]
    range: list[float] | None = None
    centre: float | None = None
    threshold: float | None = None
    windows_under_threshold: list[int] | None = None

    # Of a roll-up, and of an estimate.
    windows: int | None = None
    estimated: bool = False
    note: str | None = None

    def __init__(self, document: dict[str, Any]) -> None:
        self.keys, self.stats, self.parts, self.caveats = {}, {}, {}, []
        vars(self).update({name: document[name] for name in document.keys() & Release.__annotations__})
        self._document = document
        # As they were written, since a `datetime` drops nanoseconds.
        self.start_text: str = document["start"]
        self.end_text: str = document["end"]
        self.start, self.end = datetime.fromisoformat(self.start_text), datetime.fromisoformat(self.end_text)

    @classmethod
    def from_json(cls, text: str | bytes) -> Release:
        return cls(msgspec.json.decode(text))

    @property
    def totals(self) -> list[Release]:
        """The coarser levels that the metric's `totals` asks for, each as a release with fewer key fields."""
        shared = {name: value for name, value in self._document.items() if name not in _OF_ONE_LEVEL}
        return [Release(shared | level) for level in self._document.get("totals", ())]

    @property
    def levels(self) -> list[Release]:
        return [self, *self.totals]

    @property
    def kept(self) -> float | None:
        """With automatic bounds, about what fraction of events bounding kept."""
        return min((each["kept"] for each in self.stats.values() if each.get("kept") is not None), default=None)

    @property
    def key_rows(self) -> list[tuple[str, ...]]:
        """Each key, as the values of its fields. A single total has the one empty key."""
        return list(zip(*self.keys.values(), strict=True)) if self.keys else [()]

    def is_list(self, stat: str) -> bool:
        """Whether each key has a list of numbers for this statistic or part."""
        return stat in _LISTS or (stat in ("sum", "mean") and self.dimensions is not None)

    def entries(self) -> Iterator[tuple[int, str, float | None, list[float | None]]]:
        """This level's numbers, key by key: (row, statistic, index, [value, low, high]).

        The index is a bucket's lower edge, a funnel's step or a vector's dimension, and otherwise None.
        """
        for row in range(len(self.key_rows)):
            for stat, columns in self.stats.items():
                numbers = [columns[name][row] for name in ("value", "low", "high")]
                if self.is_list(stat):
                    indices = columns.get("edges") or columns.get("steps") or range(len(numbers[0]))
                    for index, *entry in zip(indices, *numbers, strict=False):
                        yield row, stat, index, entry
                else:
                    yield row, stat, None, numbers

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Release) and self._document == other._document

    def __repr__(self) -> str:
        span = f"{self.start_text} to {self.end_text}"
        return f"<Release {self.stream}/{self.metric} {span}, {self.status}{', estimated' if self.estimated else ''}>"

    def _repr_html_(self) -> str:
        return release_html(self)

    def to_dict(self) -> dict[str, Any]:
        return self._document

    def to_json(self) -> str:
        return json.dumps(self._document, separators=(",", ":"))

    def to_arrow(self) -> pa.Table:
        """A row a key: `start`, `end`, the key's fields, then `count`, `count_low`, `count_high` and so on.

        A histogram, funnel or vector is a list column, and an end that is unknown is null. With automatic bounds each
        statistic has a column such as `count_kept`. The column `caveats` has those of the row, joined by spaces, or
        null, and a trial has a column `trial`. A key field whose name is taken gets the prefix `key_`. A withheld
        release has no rows. The rows of `totals` come last, with null in the fields that they add up.
        """
        import pyarrow as pa

        return pa.concat_tables([level._own_rows(self.keys) for level in self.levels])

    def _own_rows(self, key_fields: Iterable[str]) -> pa.Table:
        import pyarrow as pa

        numbers = {}
        for stat, columns in self.stats.items():
            is_list = self.is_list(stat)
            for name, suffix in (("value", ""), ("low", "_low"), ("high", "_high")):
                numbers[stat + suffix] = pa.array(columns[name], pa.list_(pa.float64()) if is_list else pa.float64())
        rows = len(next(iter(numbers.values()), ()))
        for stat, columns in self.stats.items():
            if "kept" in columns:
                numbers[f"{stat}_kept"] = pa.repeat(pa.scalar(columns["kept"], pa.float64()), rows)
        caveats = sorted({caveat for columns in self.stats.values() for caveat in columns.get("caveats", ())})
        numbers["caveats"] = pa.repeat(pa.scalar(" ".join(caveats) or None, pa.string()), rows)
        if self.trial:
            numbers["trial"] = pa.repeat(pa.scalar(True), rows)
        times = {
            name: pa.repeat(pa.scalar(moment, pa.timestamp("us", "UTC")), rows)
            for name, moment in (("start", self.start), ("end", self.end))
        }
        keys = {
            f"key_{name}" if name.lower() in numbers or name.lower() in times else name: pa.array(
                self.keys.get(name, [None] * rows), pa.string()
            )
            for name in key_fields
        }
        return pa.table(times | keys | numbers)
