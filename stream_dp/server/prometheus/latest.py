"""The series of `/metrics/releases`: noisy values, which readers may see."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec

from stream_dp.release import levels_of
from stream_dp.server.prometheus.exposition import Page
from stream_dp.spec.times import SECOND, parse_instant

_COLUMNS = {
    "value": "A noisy statistic of the metric's latest window.",
    "low": "The low end of its 95% interval.",
    "high": "The high end of its 95% interval.",
}


def add_releases(page: Page, documents: Sequence[bytes], limit: int) -> None:
    _add_values(page, [msgspec.json.decode(document) for document in documents], limit, "release", _COLUMNS)


def add_estimates(page: Page, documents: Sequence[bytes], limit: int) -> None:
    """A key that changed has a series even if its values are past the limit. One that did not has none."""
    estimates = [msgspec.json.decode(document) for document in documents]
    _add_values(page, estimates, limit, "estimate", _COLUMNS | {"value": "An estimate of the true value."})
    for estimate in estimates:
        labels, changes = {"stream": estimate["stream"], "metric": estimate["metric"]}, list(_changes(estimate))
        page.add("estimate_changes", "How many statistics of keys changed in the latest window.", labels, len(changes))
        for more, sign in changes[: limit // len(estimates)]:
            page.add("estimate_change", "1 or -1: the key is above or below what was predicted.", labels | more, sign)


def _changes(estimate: Mapping[str, Any]) -> Iterator[tuple[dict[str, str], int]]:
    for level, total, labels in _labelled_levels(estimate) if "stats" in estimate else ():
        for stat, columns in level["stats"].items():
            for row, sign in enumerate(columns.get("change", ())):
                if sign:
                    key = {labels[name]: values[row] for name, values in level["keys"].items()}
                    yield total | key | {"stat": stat}, sign


def _add_values(page: Page, given: Sequence[Any], limit: int, prefix: str, meanings: Mapping[str, str]) -> None:
    """`limit` series are shared out equally, and what a small release leaves over goes to the larger ones."""
    releases = sorted(given, key=_size)
    room = limit // len(_COLUMNS)
    for position, release in enumerate(releases):
        labels = {"stream": release["stream"], "metric": release["metric"]}
        shown = min(_size(release), room // (len(releases) - position))
        room -= shown
        for more, numbers in islice(_entries(release), shown):
            for (column, meaning), number in zip(meanings.items(), numbers, strict=True):
                if number is not None:
                    page.add(f"{prefix}_{column}", meaning, labels | more, number)
        end, omitted = parse_instant(release["end"]) / SECOND, (_size(release) - shown) * len(_COLUMNS)
        page.add(f"{prefix}_end_timestamp_seconds", "The end of the window that the values are for.", labels, end)
        page.add(
            f"{prefix}_withheld", "1 if that window was withheld, and has no values.", labels, "stats" not in release
        )
        page.add(f"{prefix}_omitted_series", "Series left out to keep within the limit.", labels, omitted)


def _size(release: Mapping[str, Any]) -> int:
    columns = [stat["value"] for level in levels_of(release) for stat in level.get("stats", {}).values()]
    return sum(len(rows) * (len(rows[0]) if isinstance(rows[0], list) else 1) for rows in columns if rows)


def _label_names(fields: Sequence[str]) -> list[str]:
    """The prefix keeps a field from taking the place of `stream`, `job` or any other label."""
    names: list[str] = []
    for field in fields:
        name = "key_" + re.sub("[^a-zA-Z0-9_]", "_", field)
        while name in names:
            name += "_"
        names.append(name)
    return names


def _labelled_levels(release: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], dict[str, str], dict[str, str]]]:
    """Totals come first, so that a limit cuts them last. Their label `total` has the fields that they add up."""
    labels = dict(zip(release["keys"], _label_names(list(release["keys"])), strict=True))
    for level in levels_of(release)[1:]:
        total = {"total": ",".join(name for name in labels if name not in level["keys"])}
        yield level, total, labels
    yield release, {}, labels


def _entries(release: Mapping[str, Any]) -> Iterator[tuple[dict[str, str], list[float | None]]]:
    for level, total, labels in _labelled_levels(release):
        yield from ((total | more, numbers) for more, numbers in _level_entries(level, labels))


def _level_entries(
    release: Mapping[str, Any], labels: Mapping[str, str]
) -> Iterator[tuple[dict[str, str], list[float | None]]]:
    """Key by key, in the release's order. `index` is a bucket's lower edge or a vector's dimension."""
    keys = {labels[name]: values for name, values in release["keys"].items()}
    for row in range(len(next(iter(release["stats"].values()))["value"])):
        key = {name: values[row] for name, values in keys.items()}
        for stat, columns in release["stats"].items():
            numbers = [columns[name][row] for name in _COLUMNS]
            if isinstance(numbers[0], list):
                for index, *entry in zip(columns.get("edges") or range(len(numbers[0])), *numbers, strict=False):
                    yield key | {"stat": stat, "index": str(index)}, entry
            else:
                yield key | {"stat": stat}, numbers
