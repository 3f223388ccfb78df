"""Reads of a range of releases, as stored or as estimates. They run in the child processes of `heavy`.

This module imports little, so that those start quickly.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from stream_dp.errors import UsageError
from stream_dp.release import Release
from stream_dp.release_csv import csv_header, csv_rows
from stream_dp.server.prometheus import exposition, latest
from stream_dp.spec.times import parse_instant
from stream_dp.store.ledger.releases import PAGE_BYTES, ReleaseStore

if TYPE_CHECKING:
    from stream_dp.reports.estimates import StoredEstimates

_NO_END = 2**53
# Pages of a download grow to about this size, and always hold a release.
_CSV_PAGE_BYTES = 2**20
# What this process has worked out for each `Estimated` source. It outlives the request, so that the next is quick.
_ESTIMATES: dict[str, StoredEstimates] = {}


@dataclass(frozen=True)
class ReleaseSource:
    """A stream's releases as they were stored."""

    store: ReleaseStore

    def convert(self, document: bytes) -> bytes:
        return document

    def get(self, sequence: int) -> bytes:
        return self.convert(self.store.get(sequence))


@dataclass(frozen=True)
class Estimated(ReleaseSource):
    """Their estimates."""

    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    def convert(self, document: bytes) -> bytes:
        from stream_dp.reports.estimates import StoredEstimates

        if self.identity not in _ESTIMATES:
            _ESTIMATES[self.identity] = StoredEstimates(self.store)
        return _ESTIMATES[self.identity].of(document)


def windows_between(store: ReleaseStore, metric: str, start: str | None, end: str | None) -> range:
    """Those that lie wholly in the range; of a rolling window, its last step. A date is in the stream's zone."""
    grid, instants = store.grid(metric), {}
    for name, text in (("from", start), ("to", end)):
        try:
            instants[name] = None if text is None else parse_instant(text, grid.timezone)
        except ValueError as error:
            raise UsageError(f"`{name}`: {error}") from None
    first, last = instants.values()
    if first is not None and last is not None and first >= last:
        raise UsageError(f"`from` ({start}) must be before `to` ({end})")
    return range(
        0 if first is None or first <= grid.origin else grid.first_from(first),
        _NO_END if last is None else grid.index(max(last, grid.origin)),
    )


def listing(
    source: ReleaseSource, metric: str | None, ranges: dict[str, range] | None, after: int, limit: int
) -> bytes:
    """A page of releases in the order in which they were published: of one metric or all, or of these windows."""
    if ranges is None:
        wanted = source.store.sequences(after, limit + 1, metric)
    else:
        found = (source.store.released_windows(name, windows).values() for name, windows in ranges.items())
        wanted = sorted(sequence for sequences in found for sequence in sequences if sequence > after)
    documents, size = [], 0
    for sequence in wanted[:limit]:
        documents.append(msgspec.Raw(source.get(sequence)))
        size += len(documents[-1])
        if size > PAGE_BYTES:
            break
    more = len(documents) < len(wanted)
    return msgspec.json.encode({"releases": documents, "next": wanted[len(documents) - 1] if more else None})


def converted(source: ReleaseSource, documents: Sequence[bytes]) -> list[bytes]:
    return [source.convert(document) for document in documents]


def recent(source: ReleaseSource, metric: str, windows: range | None, after: int, limit: int) -> bytes:
    """The latest windows, of all or of a range. `earlier` says whether older ones were left out."""
    store, documents, size = source.store, [], 0
    if windows is None:
        sequences = store.last_sequences(metric, limit + 1)
    else:
        sequences = [sequence for _, sequence in sorted(store.released_windows(metric, windows).items())]
    wanted = [sequence for sequence in sequences[-limit:] if sequence > after]
    for sequence in reversed(wanted):
        if size < PAGE_BYTES:
            documents.append(store.get(sequence))
            size += len(documents[-1])
    releases = [msgspec.Raw(source.convert(document)) for document in reversed(documents)]
    return msgspec.json.encode({"releases": releases, "earlier": len(sequences) > limit or len(releases) < len(wanted)})


class DownloadPage(NamedTuple):
    content: bytes
    following: Callable[[], DownloadPage] | None


def csv_download(source: ReleaseSource, metric: str, fields: Sequence[str], windows: range | None) -> DownloadPage:
    """The first page: of all releases as they were published, or of these windows in their order."""
    if windows is None:
        sequences = source.store.sequences(0, source.store.latest(), metric)
    else:
        sequences = [sequence for _, sequence in sorted(source.store.released_windows(metric, windows).items())]
    trial = bool(sequences) and Release.from_json(source.store.get(sequences[0])).trial
    return _csv_page(source, fields, sequences, csv_header(fields, trial))


def _csv_page(source: ReleaseSource, fields: Sequence[str], sequences: list[int], header: str = "") -> DownloadPage:
    content = bytearray(header.encode())
    for done, sequence in enumerate(sequences):
        if len(content) > _CSV_PAGE_BYTES:
            return DownloadPage(bytes(content), partial(_csv_page, source, fields, sequences[done:]))
        content += csv_rows(Release.from_json(source.get(sequence)), fields).encode()
    return DownloadPage(bytes(content), None)


def latest_values(metrics: Sequence[tuple[ReleaseSource, str]], limit: int, estimates: bool) -> bytes:
    page = exposition.Page()
    documents = [source.get(n) for source, name in metrics for n in source.store.last_sequences(name, 1)]
    (latest.add_estimates if estimates else latest.add_releases)(page, documents, limit)
    return page.encode()


def as_json(function: Callable[..., Any], *args: Any) -> bytes:
    return msgspec.json.encode(function(*args))
