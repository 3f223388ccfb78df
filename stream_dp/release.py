"""A release as programs see it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

# The fields that each level of a release has for itself.
_OF_ONE_LEVEL = ("windows_under_threshold", "keys", "stats", "parts", "range", "threshold", "totals")


def levels_of(document: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A release's JSON object, and then each level of its `totals` in the same shape."""
    shared = {name: value for name, value in document.items() if name not in _OF_ONE_LEVEL}
    return [dict(document), *(shared | level for level in document.get("totals", ()))]


class Release:
    """One metric in one window, or a roll-up of several. The attributes are those of its JSON object."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self.sequence: int | None = document.get("sequence")
        self.stream: str = document["stream"]
        self.metric: str = document["metric"]
        self.start = datetime.fromisoformat(document["start"])
        self.end = datetime.fromisoformat(document["end"])
        self.status: str = document["status"]
        self.estimated: bool = document.get("estimated", False)
        self.reason: str | None = document.get("reason")
        self.keys: dict[str, list[str]] = document.get("keys", {})
        self.stats: dict[str, dict[str, Any]] = document.get("stats", {})
        self.budget: dict[str, Any] | None = document.get("budget")

    @classmethod
    def from_json(cls, text: str | bytes) -> Release:
        return cls(json.loads(text))

    @property
    def totals(self) -> list[Release]:
        """The coarser levels that the metric's `totals` asks for, each as a release with fewer key fields."""
        return [Release(level) for level in levels_of(self._document)[1:]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Release) and self._document == other._document

    def __repr__(self) -> str:
        span = f"{self._document['start']} to {self._document['end']}"
        return f"<Release {self.stream}/{self.metric} {span}, {self.status}{', estimated' if self.estimated else ''}>"

    def to_dict(self) -> dict[str, Any]:
        return self._document

    def to_json(self) -> str:
        return json.dumps(self._document, separators=(",", ":"))

    def to_arrow(self) -> pa.Table:
        """A row a key: `start`, `end`, the key's fields, then `count`, `count_low`, `count_high` and so on.

        A histogram or vector is a list column. A key field whose name is taken gets the prefix `key_`. A
        withheld release has no rows. The rows of `totals` come last, with null in the fields that they add up.
        """
        import pyarrow as pa

        return pa.concat_tables([level._own_rows(self.keys) for level in (self, *self.totals)])

    def _own_rows(self, key_fields: Iterable[str]) -> pa.Table:
        import pyarrow as pa

        numbers = {}
        for stat, columns in self.stats.items():
            is_list = stat == "histogram" or (stat in ("sum", "mean") and "dimensions" in self._document)
            for name, suffix in (("value", ""), ("low", "_low"), ("high", "_high")):
                numbers[stat + suffix] = pa.array(columns[name], pa.list_(pa.float64()) if is_list else pa.float64())
        rows = len(next(iter(numbers.values()), ()))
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
