"""Several small requests that are read as one, and each one's own share of the result."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from stream_dp.ingest import report as fates
from stream_dp.ingest.report import Report
from stream_dp.store.log.receipts import Reply

_PARTLY_LATE = (fates.PARTLY_LATE, fates.PARTLY_HELD_UP)


def replies(report: Report, sizes: Sequence[int]) -> list[Reply] | None:
    """The reply that each request would have got alone, given how many lines each has.

    None if there were more errors than a report lists, so that some request's own are not known.
    """
    if report.rows[fates.ACCEPTED] == sum(sizes):
        return [{"accepted": size, "late": 0, "skipped": 0, "rejected": 0, "errors": []} for size in sizes]
    if report.count("rejected") > len(report.errors):
        return None
    ends = list(accumulate(sizes))

    def count(*wanted: str) -> list[int]:
        assert report.lines is not None
        lines = np.concatenate([np.empty(0, np.int64), *(part for fate in wanted for part in report.lines[fate])])
        counts: list[int] = np.bincount(np.searchsorted(ends, lines), minlength=len(sizes)).tolist()
        return counts

    errors: list[list[dict[str, object]]] = [[] for _ in sizes]
    for error in report.errors:
        place = bisect_left(ends, error.line)
        errors[place].append(vars(replace(error, line=error.line - ends[place] + sizes[place])))
    found = []
    columns = count(fates.ACCEPTED, *_PARTLY_LATE), count(fates.LATE, fates.HELD_UP), count(*_PARTLY_LATE)
    for size, own, accepted, late, partly_late in zip(sizes, errors, *columns, strict=True):
        counts = {
            "accepted": accepted,
            "late": late,
            "skipped": size - accepted - late - len(own),
            "rejected": len(own),
        }
        found.append(counts | ({"partly_late": partly_late} if partly_late else {}) | {"errors": own})
    return found
