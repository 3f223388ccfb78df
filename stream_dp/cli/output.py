"""Releases as a table, JSON lines or CSV."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any

from stream_dp.cli import terminal
from stream_dp.cli.funnel_table import step_rows
from stream_dp.escaping import json_printable
from stream_dp.release import Release
from stream_dp.release_csv import csv_header, csv_rows
from stream_dp.showing import all_rounded, decimals, rounded

# A terminal gets this many keys of a release. A file or pipe gets all.
_TERMINAL_KEYS = 25
_CHANGES = {1: "▲ ", 0: "", -1: "▼ "}
# A histogram of up to this many buckets is shown in numbers too.
_NUMBERED_BUCKETS = 6
_SPARKS = " ▁▂▃▄▅▆▇█"
_CAVEATS = {
    "unprofiled": "too few users to learn how much they send, so bounding may have taken any part of it",
    "cut": "bounding took far more than was planned, and it was too late to widen the bounds",
    "interrupted": "the service was away for much of the time, so events may be missing",
}
# A table says how much bounding kept if it is less than this.
_LITTLE_KEPT = 0.9


class OutputFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"


class Printer:
    """`key_fields` are the key columns of CSV; without them, those of the first published release."""

    def __init__(self, form: OutputFormat, key_fields: Sequence[str] | None = None) -> None:
        self._form = form
        self._key_fields = key_fields
        self._header: str | None = None

    def print(self, release: Release | bytes) -> None:
        """A stored document is written out as it is, where it can be."""
        if self._form == OutputFormat.JSONL:
            print(json_printable(release.decode() if isinstance(release, bytes) else release.to_json()))
        else:
            release = Release.from_json(release) if isinstance(release, bytes) else release
            if self._form == OutputFormat.CSV:
                self._csv(release)
            else:
                _table(release)
        sys.stdout.flush()

    def _csv(self, release: Release) -> None:
        fields = list(dict.fromkeys([*(self._key_fields or ()), *release.keys]))
        self._key_fields, header = fields, csv_header(fields, release.trial)
        if header != self._header:
            sys.stdout.write(header)
            self._header = header
        sys.stdout.write(csv_rows(release, fields))


def _at_least(lows: Sequence[float], margin: float) -> list[str]:
    """Limits are rounded down, so that they still hold."""
    scale = 10 ** decimals(margin)
    return all_rounded([max(math.floor(low * scale), 0) / scale for low in lows], margin)


def _histogram_cells(columns: Mapping[str, Any], rows: int) -> list[str]:
    values, lows, highs = (columns[name][:rows] for name in ("value", "low", "high"))
    sparks = ["".join(_SPARKS[round(8 * max(n, 0) / max(*row, 1))] for n in row[:60]) for row in values]
    if not values or len(values[0]) > _NUMBERED_BUCKETS:
        return sparks
    if highs[0][0] is None:
        numbers = [f"at least {' | '.join(_at_least(row, 2 * columns['stddev']))}" for row in lows]
    else:
        margin = (highs[0][0] - lows[0][0]) / 2
        numbers = [f"{' | '.join(all_rounded(row, margin))} ± {rounded(margin, margin)}" for row in values]
    return [f"{row} {spark}" for row, spark in zip(numbers, sparks, strict=True)]


def _cells(columns: Mapping[str, Any], rows: int) -> list[str]:
    if "edges" in columns:
        return _histogram_cells(columns, rows)
    values, lows, highs = (columns[name][:rows] for name in ("value", "low", "high"))
    if values and isinstance(values[0], list):
        return [f"[{', '.join(f'{x:.4g}' for x in row[:4])}{', …' if len(row) > 4 else ''}]" for row in values]
    marks = [_CHANGES[sign] for sign in columns["change"][:rows]] if "change" in columns else [""] * len(values)
    if None in lows:
        return [f"{value} [?, ?]" for value in all_rounded(values, 2 * columns["stddev"])]
    if None in highs:
        return [
            f"{mark}at least {low}" for mark, low in zip(marks, _at_least(lows, 2 * columns["stddev"]), strict=True)
        ]
    margins = [(high - low) / 2 for low, high in zip(lows, highs, strict=True)]
    margin = sorted(margins)[len(margins) // 2] if margins else 0
    if "stddev" in columns and "change" not in columns:
        plus_or_minus = f" ± {rounded(margin, margin)}"
        return [value + plus_or_minus for value in all_rounded(values, margin)]
    values, lows, highs = (all_rounded(column, margin) for column in (values, lows, highs))
    spans = [f"[{low}, {high}]" for low, high in zip(lows, highs, strict=True)]
    width = max(map(len, spans), default=0)
    return [f"{mark}{value} {span.ljust(width)}" for mark, value, span in zip(marks, values, spans, strict=True)]


def _warnings(release: Release) -> Iterator[str]:
    stats = [(stat, columns) for level in release.levels for stat, columns in level.stats.items()]
    for caveat in release.caveats:
        if affected := dict.fromkeys(stat for stat, columns in stats if caveat in columns.get("caveats", ())):
            yield f"{caveat} ({', '.join(affected)}): {_CAVEATS.get(caveat, 'see the manual')}"
    if release.kept is not None and release.kept < _LITTLE_KEPT:
        is_put_back = release.estimated and not release.caveats
        effect = "estimates allow for that" if is_put_back else "counts and sums are lower than the truth"
        yield f"bounding kept about {math.floor(release.kept * 100)}% of events; {effect}"


def _level(release: Release) -> None:
    keys = len(next(iter(release.stats.values()))["value"])
    rows = min(keys, _TERMINAL_KEYS) if sys.stdout.isatty() else keys
    if release.steps:
        names, numbers = step_rows(release, rows)
    else:
        names = {field: values[:rows] for field, values in release.keys.items()}
        numbers = {stat: _cells(columns, rows) for stat, columns in release.stats.items()}
    if keys:
        terminal.show_table([*names, *numbers], list(zip(*names.values(), *numbers.values(), strict=True)), len(names))
    else:
        terminal.show("  no key passed the threshold", "dim")
    if rows < keys:
        terminal.show(f"  … and {keys - rows:,} more keys; --format csv has them all", "dim")


def _table(release: Release) -> None:
    title = f"{release.stream}/{release.metric}  {release.start_text} to {release.end_text}"
    title += "  trial" if release.trial else ""
    if release.status != "published":
        terminal.show(f"{title}  withheld: {release.reason}", "bold yellow")
    else:
        terminal.show(f"{title}  estimated" if release.estimated else title, "bold")
        if release.note:
            terminal.show(f"  {release.note}", "dim")
        _level(release)
        for level in release.totals:
            terminal.show(f"  total by {', '.join(level.keys)}" if level.keys else "  total", "dim")
            _level(level)
        for warning in _warnings(release):
            terminal.show(f"  {warning}", "yellow")
    if budget := release.budget:
        left = budget["fraction_left"]
        spent = f"ε {budget['epsilon_spent']:.3g} of {budget['epsilon']:g} spent"
        terminal.show(f"  budget {terminal.bar(left)} {left:.1%} left, {spent}", "cyan")
    terminal.show()
