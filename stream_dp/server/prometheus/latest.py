"""The series of `/metrics/releases`: noisy values, which readers may see."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from stream_dp.release import Release
from stream_dp.server.prometheus.exposition import Page
from stream_dp.spec.times import SECOND, parse_instant

_COLUMNS = {
    "value": "A noisy statistic of the metric's latest window.",
    "low": "The low end of its 95% interval.",
    "high": "The high end of its 95% interval.",
}


def add_releases(page: Page, documents: Sequence[bytes], limit: int) -> None:
    _add_values(page, [Release.from_json(document) for document in documents], limit, "release", _COLUMNS)


def add_estimates(page: Page, documents: Sequence[bytes], limit: int) -> None:
    """A key that changed has a series even if its values are past the limit. One that did not has none."""
    estimates = [Release.from_json(document) for document in documents]
    _add_values(page, estimates, limit, "estimate", _COLUMNS | {"value": "An estimate of the true value."})
    for estimate in estimates:
        labels, changes = {"stream": estimate.stream, "metric": estimate.metric}, list(_changes(estimate))
        page.add("estimate_changes", "How many statistics of keys changed in the latest window.", labels, len(changes))
        for more, sign in changes[: limit // len(estimates)]:
            page.add("estimate_change", "1 or -1: the key is above or below what was predicted.", labels | more, sign)


def _changes(estimate: Release) -> Iterator[tuple[dict[str, str], int]]:
    for level, total, labels in _labelled_levels(estimate) if estimate.stats else ():
        for stat, columns in level.stats.items():
            for row, sign in enumerate(columns.get("change", ())):
                if sign:
                    key = {labels[name]: values[row] for name, values in level.keys.items()}
                    yield total | key | {"stat": stat}, sign


def _add_values(page: Page, given: Sequence[Release], limit: int, prefix: str, meanings: Mapping[str, str]) -> None:
    """`limit` series are shared out equally, and what a small release leaves over goes to the larger ones."""
    releases = sorted(given, key=_size)
    room = limit // len(_COLUMNS)
    for position, release in enumerate(releases):
        labels = {"stream": release.stream, "metric": release.metric}
        shown = min(_size(release), room // (len(releases) - position))
        room -= shown
        for more, numbers in islice(_entries(release), shown):
            for (column, meaning), number in zip(meanings.items(), numbers, strict=True):
                if number is not None:
                    page.add(f"{prefix}_{column}", meaning, labels | more, number)
        end, omitted = parse_instant(release.end_text) / SECOND, (_size(release) - shown) * len(_COLUMNS)
        page.add(f"{prefix}_end_timestamp_seconds", "The end of the window that the values are for.", labels, end)
        page.add(f"{prefix}_withheld", "1 if that window was withheld, and has no values.", labels, not release.stats)
        page.add(f"{prefix}_omitted_series", "Series left out to keep within the limit.", labels, omitted)
        _add_warnings(page, release, prefix, labels)


def _add_warnings(page: Page, release: Release, prefix: str, labels: dict[str, str]) -> None:
    """These are few, and no limit leaves them out."""
    if release.trial:
        page.add(f"{prefix}_trial", "1 if no lasting ledger was charged, so it is not for publishing.", labels, 1)
    if release.kept is not None:
        page.add(f"{prefix}_kept", "About what fraction of events automatic bounds kept.", labels, release.kept)
    stats = [each for level in release.levels for each in level.stats.items()]
    for stat, caveat in sorted({(stat, caveat) for stat, columns in stats for caveat in columns.get("caveats", ())}):
        meaning = "1 if the statistic may be further from the truth than its noise, for this reason."
        page.add(f"{prefix}_caveat", meaning, labels | {"stat": stat, "caveat": caveat}, 1)


def _size(release: Release) -> int:
    columns = [stat["value"] for level in release.levels for stat in level.stats.values()]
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


def _labelled_levels(release: Release) -> Iterator[tuple[Release, dict[str, str], dict[str, str]]]:
    """Totals come first, so that a limit cuts them last. Their label `total` has the fields that they add up."""
    labels = dict(zip(release.keys, _label_names(list(release.keys)), strict=True))
    for level in release.totals:
        total = {"total": ",".join(name for name in labels if name not in level.keys)}
        yield level, total, labels
    yield release, {}, labels


def _entries(release: Release) -> Iterator[tuple[dict[str, str], list[float | None]]]:
    for level, total, labels in _labelled_levels(release):
        for row, stat, index, numbers in level.entries():
            key = {labels[name]: values[row] for name, values in level.keys.items()}
            yield total | key | {"stat": stat} | ({} if index is None else {"index": str(index)}), numbers
