"""Releases as CSV: a row for each key and statistic, so that every metric fits under one header."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stream_dp.escaping import spreadsheet_text
from stream_dp.release import Release

_BEFORE = ("stream", "metric", "start", "end", "status")
_AFTER = ("stat", "index", "value", "low", "high", "kept", "caveats")


def _lines(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def csv_header(key_fields: Sequence[str], trial: bool = False) -> str:
    """The releases of a trial have one more column, which says so."""
    after = [*_AFTER, "trial"] if trial else _AFTER
    names = [f"key_{name}" if name in (*_BEFORE, *after) else spreadsheet_text(name) for name in key_fields]
    return _lines([[*_BEFORE, *names, *after]])


def csv_rows(release: Release, key_fields: Sequence[str]) -> str:
    """`index` is a bucket's lower edge, a funnel's step or a vector's dimension.

    A withheld release is one row without values. The rows of `totals` come last, with nothing in the fields that they
    add up.
    """
    trial = ["true"] if release.trial else []
    return _lines(row + trial for level in release.levels for row in _rows(level, key_fields))


def _rows(release: Release, key_fields: Sequence[str]) -> Iterator[list[Any]]:
    before = [release.stream, release.metric, release.start_text, release.end_text, release.status]
    if not release.stats:
        yield before + [""] * (len(key_fields) + len(_AFTER))
    columns = [list(map(spreadsheet_text, release.keys[name])) if name in release.keys else None for name in key_fields]
    after = {stat: (each.get("kept"), " ".join(each.get("caveats", ()))) for stat, each in release.stats.items()}
    for row, stat, index, numbers in release.entries():
        yield [*before, *(column[row] if column else "" for column in columns), stat, index, *numbers, *after[stat]]
