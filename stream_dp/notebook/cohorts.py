"""Retention as a table of cohorts by age, shaded by the rate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stream_dp.analysis.retention import retention_table
from stream_dp.errors import UsageError
from stream_dp.escaping import printable
from stream_dp.notebook.chosen_keys import name_of
from stream_dp.release import Release

_MOST_COHORTS = 14
# A rate is shaded if its interval is no wider than this.
_WIDEST = 0.5


def _rows_of_one_key(releases: Sequence[Release], wanted: Sequence[str] | None) -> tuple[str, list[dict[str, Any]]]:
    """The first wanted key's, or else those of the largest, which is the total if the metric has one."""
    table = retention_table(releases)
    fields = table.column_names[1 : table.column_names.index("age")]
    by_key: dict[tuple[tuple[str, str], ...], list[dict[str, Any]]] = {}
    for row in table.to_pylist():
        by_key.setdefault(tuple((name, row[name]) for name in fields if row[name] is not None), []).append(row)
    offered = [key for key in by_key if not wanted or name_of(tuple(value for _, value in key)) == wanted[0]]
    if not offered:
        raise UsageError(f"{releases[-1].metric} has no cohort{f' with the key {wanted[0]!r}' if wanted else ''}")
    key = max(offered, key=lambda key: sum(row["users"] or 0 for row in by_key[key]))
    return name_of(tuple(f"{name} {value}" for name, value in key)), by_key[key]


def _text(row: dict[str, Any]) -> str:
    if row["age"] == 0:
        return "?" if row["size"] is None else f"{max(round(row['size']), 0):,}"
    if row["rate"] is None:
        return "?"
    if row["rate_low"] is None or row["rate_high"] is None:
        return f"{row['rate']:.0%}\n[?, ?]"
    return f"{row['rate']:.0%}\n[{100 * row['rate_low']:.0f}, {100 * row['rate_high']:.0f}]"


def draw(releases: Sequence[Release], wanted: Sequence[str] | None, axes: Axes) -> None:
    name, rows = _rows_of_one_key(releases, wanted)
    cohorts = sorted({row["cohort"] for row in rows})[-_MOST_COHORTS:]
    rows = [row for row in rows if row["cohort"] in cohorts]
    rates = np.full((len(cohorts), max(row["age"] for row in rows) + 1), np.nan)
    for row in rows:
        place = cohorts.index(row["cohort"])
        if row["age"] and row["rate_high"] is not None and row["rate_high"] - row["rate_low"] <= _WIDEST:
            rates[place, row["age"]] = row["rate"]
        axes.text(row["age"], place, _text(row), ha="center", va="center", fontsize=7, linespacing=0.9)
    # The scale ends well past 1, so that black text stays readable.
    axes.imshow(rates, cmap="Blues", vmin=0, vmax=1.7, aspect="auto")
    axes.set_xticks(range(rates.shape[1]), ["size", *map(str, range(1, rates.shape[1]))])
    # A release does not name its stream's zone, so a midnight elsewhere is shown as the time in UTC.
    has_hours = any(each.hour or each.minute for each in cohorts)
    axes.set_yticks(range(len(cohorts)), [f"{each:%Y-%m-%d{' %H:%M UTC' * has_hours}}" for each in cohorts], fontsize=8)
    axes.set_xlabel(f"windows since entry ({printable(name)})")
