"""The few kinds of value to which the cells of every format are reduced."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgpack
import numpy as np

# Spelled exactly, because Nan and Na are also names of people.
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "NaN", "nan", "NaT", "\\N"})
# A dash is how the logs of web servers write a missing value.
MISSING_IN_ANY_CASE = frozenset(word.lower() for word in MISSING) | {"-"}
# What programs write where they have no id.
PLACEHOLDERS = frozenset(
    {"-", "undefined", "[object Object]", "(null)", "<null>", "<nil>", "(not set)", str(uuid.UUID(int=0)), "0" * 32}
)

# Stands in a text for bytes that its encoding does not have. Unicode keeps this code point for such internal use.
UNDECODABLE = "\uffff"
NOT_TEXT = (
    'holds a NUL, or bytes that are not text. If it is not UTF-8, set stream.encoding, such as "cp1252" or "utf-16"'
)

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
EPOCH = datetime(1970, 1, 1)

# A 32-bit float holds every whole number below this, and a 64-bit one below the next.
EXACT_SINGLE = 2**24
EXACT_DOUBLE = 2**53


class CellError(Exception):
    """Why a cell rejects its row."""


@dataclass(frozen=True)
class Instant:
    """A typed time, in nanoseconds since 1970. A `local` one has no offset."""

    nanoseconds: int
    local: bool


def quoted(text: str) -> str:
    """A time or number cell, made short and safe for a message."""
    return ascii(text[:40]) + ("..." if len(text) > 40 else "")


def plain(cell: Any) -> Any:
    """Reduce the scalars of NumPy, pandas, msgpack and the standard library. Others pass unchanged."""
    if cell is None or type(cell) in (str, int, float, bool, list):
        return cell
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, datetime):
        local = cell.utcoffset() is None
        since = datetime.__sub__(cell, EPOCH if local else EPOCH.replace(tzinfo=UTC))
        return Instant(since // timedelta(microseconds=1) * 1000 + getattr(cell, "nanosecond", 0), local)
    if isinstance(cell, msgpack.Timestamp):
        return Instant(cell.to_unix_nano(), local=False)
    if isinstance(cell, np.datetime64):
        unit = "ns" if np.datetime_data(cell.dtype)[0] == "ns" else "us"
        ticks = int(cell.astype(f"datetime64[{unit}]").astype(np.int64))
        return None if np.isnat(cell) else Instant(ticks * NANOSECONDS[unit], local=True)
    if isinstance(cell, np.ndarray | np.generic) and cell.dtype.kind != "m":
        return cell.tolist()
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, uuid.UUID):
        return str(cell)
    if isinstance(cell, Decimal) and not cell.is_finite():
        return math.nan if cell.is_nan() else float(cell)
    if isinstance(cell, str):
        return str.__str__(cell)
    if isinstance(cell, int | float):
        return int(cell) if isinstance(cell, int) else float(cell)
    return cell
