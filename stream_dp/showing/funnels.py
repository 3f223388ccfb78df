"""A funnel as a table: a row for each key and step, in place of a list for each key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stream_dp.showing.shown import Shown

_HEADINGS = {"funnel": "users", "step_rate": "of the step before", "overall_rate": "of the first"}
_LONGEST_STEP = 40


def step_rows(release: Shown, keys: int) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """For so many keys: the columns that say what a row is, and the columns of its numbers."""
    steps = [f"{number}. {_shortened(step)}" for number, step in enumerate(release.steps or (), 1)]
    names = {
        field: [text for value in values[:keys] for text in (value, *[""] * (len(steps) - 1))]
        for field, values in release.keys.items()
    }
    numbers = {
        heading: [cell for row in range(keys) for cell in _cells(stat, release.stats[stat], row)]
        for stat, heading in _HEADINGS.items()
        if stat in release.stats
    }
    return names | {"step " if "step" in names else "step": steps * keys}, numbers


def _shortened(step: str) -> str:
    return step if len(step) <= _LONGEST_STEP else f"{step[: _LONGEST_STEP - 1]}…"


def _cells(stat: str, columns: Mapping[str, Any], row: int) -> list[str]:
    entries = zip(columns["value"][row], columns["low"][row], columns["high"][row], strict=True)
    if stat != "funnel":
        return ["", *(f"{value:.1%} [{low:.1%}, {high:.1%}]" for value, low, high in entries)]
    return [_users(*entry, is_estimate="change" in columns) for entry in entries]


def _users(value: float, low: float, high: float | None, is_estimate: bool) -> str:
    if high is None:
        return f"at least {max(int(low), 0):,}"
    margin = (high - low) / 2
    if is_estimate or abs(high - margin - value) > 0.5:
        return f"{round(value):,} [{round(low):,}, {round(high):,}]"
    return f"{round(value):,} ± {margin:,.{int(margin < 10)}f}"
