"""Times, as exact nanoseconds since 1970."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.fields.time_text import parse_time
from stream_dp.ingest.fields.values import (
    EPOCH,
    EXACT_DOUBLE,
    MISSING_IN_ANY_CASE,
    NANOSECONDS,
    CellError,
    Instant,
    plain,
    quoted,
)
from stream_dp.spec.text import canonical
from stream_dp.spec.time_format import compile_format

_SECOND = 10**9
_DAY = 86_400
_LAST = 2**63 - 1
# The columnar reading stays clear of the ends of the range, so that adding an offset cannot overflow.
_SAFE = _LAST - 3 * _DAY * _SECOND
_OUT_OF_RANGE = "is outside the years 1678 to 2261"

# A Unix time is in seconds below the first of these, then in milliseconds, microseconds and nanoseconds.
_MAGNITUDES = np.array([10**11, 10**14, 10**17])
_UNITS = np.array(list(NANOSECONDS.values()))
_EXACT = Context(prec=60, rounding=ROUND_FLOOR)
_IS_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:[.,][0-9]*)?(?:[eE][+-]?[0-9]{1,3})?").fullmatch
_IS_COMPACT_DATE = re.compile("(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])").fullmatch
_COMPACT_DATES = (19_000_101, 20_991_231)

_DATE = r"\d{4}-\d\d-\d\d"
_CLOCK = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"
_ZONED = _DATE + _CLOCK + r"(?:Z|[+-]\d\d(?::?\d\d)?)"
_LOCAL = f"{_DATE}(?:{_CLOCK})?"
_WHOLE = r"\d{1,19}"
_FRACTIONAL = r"\d{1,18}\.\d+"


@dataclass(frozen=True)
class Time:
    """With `or_usual`, a text that does not fit `time_format` may be in one of the usual forms."""

    time_format: str | None
    timezone: str
    or_usual: bool = False
    type = pa.int64()

    def one(self, cell: Any) -> int | None:
        value = plain(cell)
        if value is None or (isinstance(value, float) and value != value):
            return None
        if isinstance(value, date):
            value = Instant((value - EPOCH.date()).days * _DAY * _SECOND, local=True)
        elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            if not -(10**30) < value < 10**30:
                raise CellError(_OUT_OF_RANGE)
            value = canonical(str(value))
        if isinstance(value, str):
            text = value.strip()
            if text.lower() in MISSING_IN_ANY_CASE:
                return None
            form = self.time_format
            if form and self.or_usual and not compile_format(form).fullmatch(text):
                form = None
            value = _unix(text) if form is None and _IS_NUMBER(text) else parse_time(text, form)
        if not isinstance(value, Instant):
            raise CellError("is not a time")
        time = value.nanoseconds
        if value.local and abs(time) < 2 * _LAST:
            time -= self._offset(time // _SECOND) * _SECOND
        if abs(time) > _LAST:
            raise CellError(_OUT_OF_RANGE)
        return time

    def _offset(self, local_seconds: int) -> int:
        """When the clocks change, a time that comes twice or never has the offset from before."""
        if self.timezone == "UTC":
            return 0
        offset = ZoneInfo(self.timezone).utcoffset(EPOCH + timedelta(seconds=local_seconds))
        return (offset or timedelta()) // timedelta(seconds=1)

    def many(self, cells: pa.Array) -> pa.Array | None:
        if pa.types.is_timestamp(cells.type):
            return self._timestamps(cells)
        if self.time_format is not None:
            return None
        if cells.type == pa.string():
            return self._strings(cells)
        if pa.types.is_integer(cells.type):
            return _unix_times(arrays.cast_or_null(cells, pa.int64()))
        if cells.type == pa.float64():
            return self._floats(cells)
        return None

    def _timestamps(self, cells: pa.Array) -> pa.Array:
        ticks, unit = arrays.to_numpy(cells, np.int64), NANOSECONDS[cells.type.unit]
        known = arrays.valid(cells) & (ticks > -_SAFE // unit) & (ticks < _SAFE // unit)
        times = ticks if unit == 1 else ticks * unit
        if cells.type.tz is None and self.timezone != "UTC":
            times = times - zone_offsets(np.where(known, times, 0) // _SECOND, self._offset) * _SECOND
        return arrays.from_numpy(times, known)

    def _floats(self, cells: pa.Array) -> pa.Array:
        values = arrays.to_numpy(cells, np.float64)
        with np.errstate(invalid="ignore"):
            usual = arrays.valid(cells) & (values >= 1) & (values < EXACT_DOUBLE)
            if (values == np.rint(values))[usual].all():
                return _unix_times(arrays.from_numpy(values.astype(np.int64), usual))
        # A float means its shortest decimal spelling: 0.3 is three tenths.
        text = arrays.only(cells, usual).cast(pa.string())
        if (arrays.to_bytes(text)[0] == ord("e")).any():
            text = text.cast(pa.decimal128(38, 16)).cast(pa.string())
        return self._strings(text)

    def _strings(self, cells: pa.Array) -> pa.Array:
        if min(edge.min() for edge in arrays.edges(cells)) <= 0x20:
            cells = pc.ascii_trim(cells, " ")
        times = self._read_usual_form(cells)
        if times.null_count == cells.null_count:
            return times
        left = arrays.from_numpy(~arrays.valid(times))
        rest = cells.filter(left)
        forms = [
            self._read_form(arrays.only(rest, fitting), form)
            for form in (_ZONED, _LOCAL, _WHOLE, _FRACTIONAL)
            if (fitting := arrays.matches(rest, form)).any()
        ]
        return pc.replace_with_mask(times, left, pc.coalesce(*forms)) if forms else times

    def _read_usual_form(self, cells: pa.Array) -> pa.Array:
        """Most columns have one form, and a cast is several times as fast as a search for each form."""
        first = cells.slice(int(arrays.valid(cells).argmax()), 1)[0]
        first = first.as_buffer().to_pybytes().decode(errors="replace") if first.is_valid else ""
        if first.isdecimal():
            return self._read_form(arrays.only(cells, arrays.true(pc.ascii_is_decimal(cells))), _WHOLE)
        for form in (_ZONED, _LOCAL):
            if re.fullmatch(form, first):
                long_enough = np.diff(arrays.to_bytes(cells)[1]) >= len("2024-01-01")
                return self._read_form(arrays.only(cells, long_enough), form)
        return pa.nulls(len(cells), pa.int64())

    def _read_form(self, cells: pa.Array, form: str) -> pa.Array:
        if form == _WHOLE:
            return _unix_times(arrays.cast_or_null(cells, pa.int64()))
        if form == _FRACTIONAL:
            return _fractional_unix_times(cells)
        kind = pa.timestamp("ns", "UTC" if form == _ZONED else None)
        return self._timestamps(arrays.cast_or_null(cells, kind))


def zone_offsets(seconds: Integers, offset: Callable[[int], int]) -> Integers:
    """Look up each day once, and each second only on a day when the clocks change."""
    encoded = arrays.from_numpy(seconds // _DAY).dictionary_encode()
    days, rows = encoded.dictionary.to_pylist(), arrays.to_numpy(encoded.indices, np.int32)
    early = np.array([offset(day * _DAY) for day in days], np.int64)
    late = np.array([offset((day + 1) * _DAY) for day in days], np.int64)
    offsets: Integers = early[rows]
    changing = (early != late)[rows]
    distinct, places = np.unique(seconds[changing], return_inverse=True)
    offsets[changing] = np.array([offset(second) for second in distinct.tolist()], np.int64)[places]
    return offsets


def _unix(text: str) -> Instant:
    if _IS_COMPACT_DATE(text):
        raise CellError(
            f'{quoted(text)} is ambiguous, a date or a Unix time in 1970: set stream.time_format = "%Y%m%d"'
        )
    number = Decimal(text.replace(",", "."))
    if "E+" in text and number.as_tuple().exponent > 0:  # type: ignore[operator]
        raise CellError(f"{quoted(text)} has been rounded by a spreadsheet: save the column with all digits")
    unit = _UNITS[sum(number.copy_abs() >= magnitude for magnitude in _MAGNITUDES.tolist())]
    return Instant(int(_EXACT.multiply(number, int(unit)).to_integral_value(ROUND_FLOOR)), local=False)


def _units(numbers: Integers, known: Mask) -> tuple[Integers, Mask]:
    """The unit of each Unix time, and which of them the columnar reading takes."""
    ends = np.searchsorted(_MAGNITUDES, [numbers.min(), numbers.max()], side="right")
    units = _UNITS[ends[:1] if ends[0] == ends[1] else np.searchsorted(_MAGNITUDES, numbers, side="right")]
    doubtful = (numbers >= _COMPACT_DATES[0]) & (numbers <= _COMPACT_DATES[1])
    return units, known & (numbers >= 0) & (numbers < _SAFE // units) & ~doubtful


def _unix_times(cells: pa.Array) -> pa.Array:
    numbers = arrays.to_numpy(cells, np.int64)
    units, known = _units(numbers, arrays.valid(cells))
    return arrays.from_numpy(numbers * units, known)


def _fractional_unix_times(cells: pa.Array) -> pa.Array:
    present = arrays.valid(cells)
    halves = pc.split_pattern(cells, ".").flatten()
    before, after = (halves.take(arrays.from_numpy(np.arange(half, len(halves), 2))) for half in (0, 1))
    nine_digits = pc.ascii_rpad(pc.utf8_slice_codeunits(after, 0, 9), 9, "0")
    whole, billionths = np.zeros((2, len(cells)), np.int64)
    whole[present] = arrays.to_numpy(before.cast(pa.int64()), np.int64)
    billionths[present] = arrays.to_numpy(nine_digits.cast(pa.int64()), np.int64)
    units, known = _units(whole, present)
    return arrays.from_numpy(whole * units + billionths * units // _SECOND, known)
