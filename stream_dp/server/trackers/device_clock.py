"""Corrects the times of events from a device whose clock is wrong.

A request says when it was sent, by the clock that also stamped its events. Shifting them by the exact difference from
its arrival would add the request's latency, which depends on the other users' events in it. So a difference within
`max_ahead` is left alone, and a larger one is rounded to whole minutes.
"""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np

from stream_dp.ingest.fields.time_text import parse_time
from stream_dp.ingest.fields.times import Time
from stream_dp.ingest.fields.values import CellError
from stream_dp.server.trackers.upload import Event, Upload, as_json, value_of
from stream_dp.spec.model import Stream
from stream_dp.spec.times import SECOND

_MINUTE = 60 * SECOND
_TIME_FIELD = "timestamp"
# How the clients write a time: a second in UTC, and its fraction.
_USUAL_TIME = re.compile(r"(20\d\d-\d\d-\d\dT(?:[01]\d|2[0-3]):\d\d:\d\d)(?:\.(\d{1,9}))?(?:Z|\+00:00)", re.ASCII)


def instant_of(value: object, timezone: str = "UTC") -> int | None:
    try:
        if isinstance(value, str) and (usual := _USUAL_TIME.fullmatch(value)):
            return _start_of(usual[1]) + int((usual[2] or "").ljust(9, "0"))
        return None if value is None else Time(None, timezone).one(value)
    except CellError:
        return None


@lru_cache(maxsize=1024)
def _start_of(second: str) -> int:
    """Requests that come together were mostly sent in the same few seconds, so each second is read once."""
    return parse_time(second, None).nanoseconds


def set_time(event: Event, instant: int) -> None:
    if isinstance(event, dict) and abs(instant) < 2**63:
        event[_TIME_FIELD] = as_json(f"{np.datetime64(instant, 'ns')}Z")


def corrected_events(upload: Upload, arrived: int, stream: Stream) -> list[Event]:
    events, sent = list(upload.events), instant_of(upload.sent_at, stream.timezone)
    if sent is not None and abs(arrived - sent) > stream.max_ahead.typical:
        shift = (arrived - sent + _MINUTE // 2) // _MINUTE * _MINUTE
        for event in events:
            if (instant := instant_of(value_of(event, _TIME_FIELD), stream.timezone)) is not None:
                set_time(event, instant + shift)
    # As with the vendors, a lone event needs no time. One in a batch does, since its arrival depends on the others.
    for event in () if upload.is_batch else events:
        if value_of(event, _TIME_FIELD) is None:
            set_time(event, arrived)
    return events
