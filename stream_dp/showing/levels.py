"""One level of a release as columns of text, and what a reader must be told beside them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stream_dp.showing.funnels import step_rows
from stream_dp.showing.html import MOST_ROWS, html_page, html_table
from stream_dp.showing.numbers import all_rounded, decimals, rounded
from stream_dp.showing.shown import Shown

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


def warnings(release: Shown) -> Iterator[str]:
    stats = [(stat, columns) for level in release.levels for stat, columns in level.stats.items()]
    for caveat in release.caveats:
        if affected := dict.fromkeys(stat for stat, columns in stats if caveat in columns.get("caveats", ())):
            yield f"{caveat} ({', '.join(affected)}): {_CAVEATS.get(caveat, 'see the manual')}"
    if release.kept is not None and release.kept < _LITTLE_KEPT:
        is_put_back = release.estimated and not release.caveats
        effect = "estimates allow for that" if is_put_back else "counts and sums are lower than the truth"
        yield f"bounding kept about {math.floor(release.kept * 100)}% of events; {effect}"


def title(release: Shown) -> str:
    text = f"{release.stream}/{release.metric}  {release.start_text} to {release.end_text}{'  trial' * release.trial}"
    return (
        f"{text}  withheld: {release.reason}"
        if release.status != "published"
        else text + "  estimated" * release.estimated
    )


def level_title(level: Shown) -> str:
    return f"total by {', '.join(level.keys)}" if level.keys else "total"


def key_count(level: Shown) -> int:
    return len(next(iter(level.stats.values()))["value"])


def table(level: Shown, keys: int) -> tuple[list[str], list[tuple[str, ...]], int]:
    """The header and rows for the first so many keys, and how many of the columns are text."""
    if level.steps:
        names, numbers = step_rows(level, keys)
    else:
        names = {field: values[:keys] for field, values in level.keys.items()}
        numbers = {stat: _cells(columns, keys) for stat, columns in level.stats.items()}
    return [*names, *numbers], list(zip(*names.values(), *numbers.values(), strict=True)), len(names)


def release_html(release: Shown) -> str:
    tables, notes = [], [release.note] if release.note else []
    for number, level in enumerate(release.levels if release.stats else ()):
        keys = key_count(level)
        tables.append(html_table(*table(level, min(keys, MOST_ROWS)), level_title(level) if number else ""))
        if not 0 < keys <= MOST_ROWS:
            notes.append(f"{keys - MOST_ROWS:,} more keys are in to_arrow()" if keys else "no key passed the threshold")
    return html_page(title(release), tables, [*notes, *warnings(release)])
