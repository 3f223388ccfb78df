"""The parts of a time and the sums of times, on the clock of the stream's zone. A result out of range is null."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.expressions.values import Numbers, Strings, Times
from stream_dp.ingest.fields.times import Time, zone_offsets

_SECOND, _DAY = 10**9, 86_400
# 1 January 1970 was a Thursday.
_THURSDAY = 4
# Times and durations within this many nanoseconds can take a zone's offset without overflowing.
_REACH = 2**63 - 4 * _DAY * _SECOND


def _offset(zone: ZoneInfo, seconds: int) -> int:
    offset = datetime.fromtimestamp(seconds, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _on_the_clock(part: Callable[..., Integers], timezone: str, times: Times, *constants: Any) -> Numbers:
    seconds = times.view(np.int64) // _SECOND
    if timezone != "UTC":
        seconds += zone_offsets(seconds, partial(_offset, ZoneInfo(timezone)))
    return np.where(np.isnat(times), np.nan, part(seconds, *constants))


def _months(seconds: Integers) -> Integers:
    """Since January 1970."""
    return (seconds // _DAY).view("M8[D]").astype("M8[M]").view(np.int64)


def _date(seconds: Integers, unit: str = "day") -> Integers:
    """The day on which the time's week, month, quarter or year starts. A week starts on Monday."""
    days = seconds // _DAY
    if unit in ("day", "week"):
        return days if unit == "day" else days - (days + _THURSDAY - 1) % 7
    length = {"month": 1, "quarter": 3, "year": 12}[unit]
    return (_months(seconds) // length * length).view("M8[M]").astype("M8[D]").view(np.int64)


def _arrow_dates(days: Numbers) -> pa.Array:
    return arrays.from_numpy(days.astype(np.int32), ~np.isnan(days)).view(pa.date32())


def _date_to_text(timezone: str, days: Numbers) -> Strings:
    dates = _arrow_dates(days).dictionary_encode()
    return Strings.of(pa.DictionaryArray.from_arrays(dates.indices, dates.dictionary.cast(pa.string()), safe=False))


def _from_local(timezone: str, seconds: Numbers) -> Times:
    local = arrays.from_numpy(seconds.astype(np.int64), ~np.isnan(seconds)).view(pa.timestamp("s"))
    return from_arrow(Time(None, timezone).many(local))


def from_arrow(nanoseconds: pa.Array) -> Times:
    times = arrays.to_numpy(nanoseconds, np.int64).view("M8[ns]")
    return np.where(arrays.valid(nanoseconds), times, np.datetime64("NaT", "ns")) if nanoseconds.null_count else times


def _add(timezone: str, left: NDArray[Any], right: NDArray[Any], sign: int) -> NDArray[Any]:
    """Of two times or durations."""
    roughly = left.view(np.int64).astype(np.float64) + sign * right.view(np.int64).astype(np.float64)
    found: NDArray[Any] = left + right if sign > 0 else left - right
    found[np.abs(roughly) >= _REACH] = "NaT"
    return found


def _add_days(timezone: str, days: Numbers, count: Numbers, sign: int) -> Numbers:
    found = days + sign * count.real
    return np.where((found == np.rint(found)) & (np.abs(found) < _REACH // _SECOND // _DAY), found, np.nan)


def _shift_date(timezone: str, days: Numbers, months: int, more_days: int) -> Numbers:
    """A day that the month lacks becomes its last."""
    whole = np.nan_to_num(days).astype(np.int64)
    month = _months(whole * _DAY)
    first, shifted, after = ((month + n).view("M8[M]").astype("M8[D]").view(np.int64) for n in (0, months, months + 1))
    moved = np.minimum(shifted + whole - first, after - 1) - whole + more_days
    return _add_days(timezone, days, moved.astype(np.float64), 1)


def _shift(timezone: str, times: Times, months: int, days: int) -> Times:
    """The same time of day, on another day of the calendar."""
    seconds = _on_the_clock(lambda seconds: seconds, timezone, times)
    date, clock = np.divmod(seconds, _DAY)
    moved = _from_local(timezone, _shift_date(timezone, date, months, days) * _DAY + clock)
    found: Times = moved + (times.view(np.int64) % _SECOND).view("m8[ns]")
    return found


def _epoch(timezone: str, times: NDArray[Any]) -> Numbers:
    seconds, rest = np.divmod(times.view(np.int64), _SECOND)
    return np.where(np.isnat(times), np.nan, seconds + rest / _SECOND)


_PARTS: dict[str, Callable[..., Integers]] = {
    "minute": lambda seconds: seconds // 60 % 60,
    "hour": lambda seconds: seconds // 3600 % 24,
    "weekday": lambda seconds: (seconds // _DAY + _THURSDAY) % 7,
    "isodow": lambda seconds: (seconds // _DAY + _THURSDAY - 1) % 7 + 1,
    "day": lambda seconds: seconds // _DAY - _date(seconds, "month") + 1,
    "month": lambda seconds: _months(seconds) % 12 + 1,
    "year": lambda seconds: _months(seconds) // 12 + 1970,
    "date": _date,
}
# Each takes the zone first.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_on_the_clock, part) for name, part in _PARTS.items()},
    "epoch": _epoch,
    "midnight": lambda timezone, days: _from_local(timezone, days * _DAY),
    "add": _add,
    "add days": _add_days,
    "shift": _shift,
    "shift date": _shift_date,
    "date_to_text": _date_to_text,
}
