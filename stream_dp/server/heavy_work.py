"""What heavy routes compute, in the child processes of `heavy`. It imports little, so that they start quickly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from stream_dp.release import Release
from stream_dp.release_csv import csv_header, csv_rows
from stream_dp.server.prometheus import exposition, latest
from stream_dp.store.ledger.releases import ReleaseStore

# Pages of a download grow to about this size, and always hold a release.
_PAGE_BYTES = 2**20


class DownloadPage(NamedTuple):
    content: bytes
    following: Callable[[], DownloadPage] | None


def as_json(function: Callable[..., Any], *args: Any) -> bytes:
    return msgspec.json.encode(function(*args))


def csv_page(store: ReleaseStore, metric: str, fields: Sequence[str], after: int = 0, count: int = 1) -> DownloadPage:
    page = store.page(after, count, metric)
    lines = [csv_rows(Release.from_json(document), fields) for _, document in page.releases]
    content = "".join(lines if after else [csv_header(fields), *lines]).encode()
    if not page.more:
        return DownloadPage(content, None)
    count = min(2 * count, 1000, _PAGE_BYTES * len(lines) // max(len(content), 1) + 1)
    return DownloadPage(content, partial(csv_page, store, metric, fields, page.releases[-1][0], count))


def latest_values(metrics: Sequence[tuple[ReleaseStore, str]], limit: int) -> bytes:
    page = exposition.Page()
    latest.add_releases(page, [store.get(n) for store, name in metrics for n in store.last_sequences(name, 1)], limit)
    return page.encode()
