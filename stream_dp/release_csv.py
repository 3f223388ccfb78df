"""Releases as CSV: a row for each key and statistic, so that every metric fits under one header."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stream_dp.escaping import spreadsheet_text
from stream_dp.release import Release

_BEFORE = ("stream", "metric", "start", "end", "status")
_AFTER = ("stat", "index", "value", "low", "high")


def _lines(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def csv_header(key_fields: Sequence[str]) -> str:
    names = [f"key_{name}" if name in (*_BEFORE, *_AFTER) else spreadsheet_text(name) for name in key_fields]
    return _lines([[*_BEFORE, *names, *_AFTER]])


def csv_rows(release: Release, key_fields: Sequence[str]) -> str:
    """`index` is a bucket's lower edge or a vector's dimension. A withheld release is one row without values.

    The rows of `totals` come last, with nothing in the fields that they add up.
    """
    return _lines(row for level in (release, *release.totals) for row in _rows(level, key_fields))


def _rows(release: Release, key_fields: Sequence[str]) -> Iterator[list[Any]]:
    before = [release.to_dict()[name] for name in _BEFORE]
    if not release.stats:
        yield before + [""] * (len(key_fields) + len(_AFTER))
        return
    for row in range(len(next(iter(release.stats.values()))["value"])):
        key = [spreadsheet_text(release.keys[name][row]) if name in release.keys else "" for name in key_fields]
        for stat, columns in release.stats.items():
            numbers = [columns[name][row] for name in ("value", "low", "high")]
            if isinstance(numbers[0], list):
                for entry in zip(columns.get("edges") or range(len(numbers[0])), *numbers, strict=False):
                    yield [*before, *key, stat, *entry]
            else:
                yield [*before, *key, stat, "", *numbers]
