"""A release as programs see it."""

from __future__ import annotations

import json
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa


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
        self.reason: str | None = document.get("reason")
        self.keys: dict[str, list[str]] = document.get("keys", {})
        self.stats: dict[str, dict[str, Any]] = document.get("stats", {})
        self.budget: dict[str, Any] | None = document.get("budget")

    @classmethod
    def from_json(cls, text: str | bytes) -> Release:
        return cls(json.loads(text))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Release) and self._document == other._document

    def __repr__(self) -> str:
        span = f"{self._document['start']} to {self._document['end']}"
        return f"<Release {self.stream}/{self.metric} {span}, {self.status}>"

    def to_dict(self) -> dict[str, Any]:
        return self._document

    def to_json(self) -> str:
        return json.dumps(self._document, separators=(",", ":"))

    def to_arrow(self) -> pa.Table:
        """A row a key: `start`, `end`, the key's fields, then `count`, `count_low`, `count_high` and so on.

        A histogram or vector is a list column. A key field whose name is taken gets the prefix `key_`. A
        withheld release has no rows.
        """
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
            f"key_{name}" if name in numbers or name in times else name: pa.array(values, pa.string())
            for name, values in self.keys.items()
        }
        return pa.table(times | keys | numbers)
