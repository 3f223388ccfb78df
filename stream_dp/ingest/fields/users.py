"""User ids. Two spellings of one id must be one user, or that person would get twice the bound."""

from __future__ import annotations

import re
import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.fields import uuids
from stream_dp.ingest.fields.texts import MAX_TEXT, Text
from stream_dp.ingest.fields.values import MISSING, PLACEHOLDERS

_UUID = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_IS_UUID = re.compile(_UUID).fullmatch
_NO_USER = MISSING | PLACEHOLDERS


@dataclass(frozen=True)
class User(Text):
    """Text in which a UUID has one form: in lower case, whether it came as text, typed or as bytes."""

    def one(self, cell: Any) -> str | None:
        text = super().one(uuid.UUID(bytes=bytes(cell)) if isinstance(cell, bytes) and uuids.is_uuid(cell) else cell)
        return text.lower() if text and _IS_UUID(text) else text

    def many(self, cells: pa.Array) -> pa.Array | None:
        if isinstance(cells.type, pa.BaseExtensionType):
            cells = uuids.spelled(cells.storage.cast(pa.binary()), arrays.valid(cells))
        elif cells.type in (pa.binary(), pa.binary(uuids.SIZE)):
            cells = cells.cast(pa.binary())
            cells = uuids.spelled(cells, uuids.surely_uuids(cells))
        texts = super().many(cells)
        return _in_lower_case(texts) if texts is not None and cells.type == pa.string() else texts


def _in_lower_case(texts: pa.Array) -> pa.Array:
    data, offsets = arrays.to_bytes(texts)
    sized = np.diff(offsets) == uuids.TEXT_SIZE
    if not sized.any() or not (data - np.uint8(ord("A")) < 6).any():
        return texts
    return pc.if_else(arrays.from_numpy(arrays.matches(arrays.only(texts, sized), _UUID)), pc.ascii_lower(texts), texts)


def user_kind(ids_as_written: bool, limit: int = MAX_TEXT) -> Text:
    return Text(MISSING, limit) if ids_as_written else User(_NO_USER, limit)


USER = User(_NO_USER)
