"""Numbers, with either decimal mark."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.fields.values import MISSING_IN_ANY_CASE, CellError, plain, quoted

# In place of an unset `Fields.decimal`, for a file whose header suggests that a point may group thousands.
EITHER_MARK = "either"

_SIMPLE = r"[+-]?(?:[0-9]+(?:{0}[0-9]*)?|{0}[0-9]+)(?:[eE][+-]?[0-9]+)?"
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}([{1} '’\xa0\u202f])(?:[0-9]{{2,3}}\1)*[0-9]{{3}}(?:{0}[0-9]*)?"
_FORMS = {
    mark: re.compile(f"{_SIMPLE}|{_GROUPED}".format(re.escape(mark), other)).fullmatch for mark, other in (".,", ",.")
}
_TWO_READINGS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_HAS_TWO_READINGS = re.compile(_TWO_READINGS).fullmatch
_IS_INFINITE = re.compile(r"[+-]?inf(?:inity)?", re.IGNORECASE | re.ASCII).fullmatch
_NOT_DIGITS = re.compile(r"[^0-9eE+.,-]")


def as_floats(values: pa.Array) -> NDArray[np.float64]:
    """With NaN for null."""
    data = arrays.to_numpy(values, np.float64)
    return np.where(arrays.valid(values), data, np.nan) if values.null_count else data


@dataclass(frozen=True)
class Number:
    decimal: str | None
    type = pa.float64()

    def one(self, cell: Any) -> float | None:
        value = plain(cell)
        if value is None:
            return None
        if isinstance(value, str):
            return self._parse(value.strip().replace("−", "-"))
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            raise CellError("is not a number")
        try:
            return None if value != value else float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf

    def _parse(self, text: str) -> float | None:
        if text.lower() in MISSING_IN_ANY_CASE or text.lower() in ("-nan", "+nan"):
            return None
        if _IS_INFINITE(text):
            return float(text)
        if _HAS_TWO_READINGS(text) and (self.decimal == EITHER_MARK or (not self.decimal and "," in text)):
            raise CellError(
                f'{quoted(text)} is ambiguous: set stream.decimal to "." or "," to say which mark starts the fraction'
            )
        for mark, other in (".,", ",."):
            if self.decimal != other and _FORMS[mark](text):
                return float(_NOT_DIGITS.sub("", text).replace(other, "").replace(mark, "."))
        hint = f' with stream.decimal = "{self.decimal}"' if self.decimal in _FORMS else ""
        raise CellError(f"{quoted(text)} is not a number{hint}")

    def many(self, cells: pa.Array) -> pa.Array | None:
        if cells.type == pa.string():
            values = self._strings(cells)
        elif pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            values = cells.cast(pa.float64(), safe=False)
        elif pa.types.is_decimal(cells.type):
            # By way of text, which rounds correctly.
            values = cells.cast(pa.string()).cast(pa.float64())
        else:
            return None
        return arrays.only(values, ~np.isnan(arrays.to_numpy(values, np.float64)))

    def _strings(self, cells: pa.Array) -> pa.Array:
        data, offsets = arrays.to_bytes(cells)
        commas = (data == ord(",")).any()
        if (data == ord(" ")).any():
            cells = pc.ascii_trim(cells, " ")
            data, offsets = arrays.to_bytes(cells)
        if self.decimal == ",":
            cells = arrays.only(cells, ~arrays.holding(data == ord("."), offsets))
        elif self.decimal == EITHER_MARK:
            cells = arrays.only(cells, ~arrays.matches(cells, _TWO_READINGS))
        elif self.decimal is None and commas:
            doubtful = arrays.only(cells, arrays.holding(data == ord(","), offsets))
            cells = arrays.only(cells, ~arrays.matches(doubtful, _TWO_READINGS))
        if commas and self.decimal != ".":
            cells = pc.replace_substring(cells, ",", ".")
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            digits = arrays.true(pc.ascii_is_decimal(cells))
            simple = digits | arrays.matches(arrays.only(cells, ~digits), _SIMPLE.format(r"\."))
            return arrays.cast_or_null(arrays.only(cells, simple), pa.float64())
