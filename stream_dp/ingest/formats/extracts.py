"""The bodies that `send` makes: only the wanted cells of some rows, as msgpack or Arrow.

The sender has cut its input into rows, by the stream's own settings. So the service has nothing to find out about
the input, and any row can go in any body.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import msgpack
import numpy as np
import pyarrow as pa

from stream_dp.errors import FieldsChangedError, InputError
from stream_dp.ingest.fields.cells import Cells, decoded, python_cells, usual_layout, written_out
from stream_dp.ingest.fields.tally import Rejections
from stream_dp.ingest.formats.msgpack import CONTENT_TYPE as MSGPACK
from stream_dp.ingest.formats.msgpack import as_array, packable
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.raw_rows import RawRows, Style
from stream_dp.ingest.wanted import Wanted

ARROW = "application/vnd.apache.arrow.stream"
PARAMETER = "extract"


class Label(NamedTuple):
    """A body's `extract` parameter: the digest of what was wanted, and how many rows the sender could not cut."""

    digest: str
    style: Style
    malformed: int

    def __str__(self) -> str:
        return f"{PARAMETER}={self.digest}-{self.style}-{self.malformed}"

    @classmethod
    def checked(cls, parameters: Mapping[str, str], wanted: Wanted) -> Self | None:
        """None for a body that is no extract."""
        if PARAMETER not in parameters:
            return None
        if not (found := re.fullmatch(rf"(\w+)-({'|'.join(Style)})-([0-9]{{1,9}})", parameters[PARAMETER])):
            raise InputError(f"request body: the content type's {PARAMETER} is not one that `send` writes")
        if found[1] != wanted.digest:
            raise FieldsChangedError("the stream reads other fields than this body was made for; nothing was taken")
        return cls(found[1], Style(found[2]), int(found[3]))

    def applied(self, pieces: list[Piece], wanted: Wanted) -> list[Piece]:
        """The body's pieces in the style of the sender's input, and one more for its malformed rows."""
        unsent = RawRows({}, np.zeros(0, np.int64), Rejections(count=self.malformed))
        styled = [replace(piece, find_cells=partial(self._rows, piece, wanted)) for piece in pieces]
        return [*styled, Piece("request body", 0, lambda _: unsent)] if self.malformed else styled

    def _rows(self, piece: Piece, wanted: Wanted, _: Wanted) -> RawRows:
        return replace(piece.find_cells(wanted), style=self.style, names=())


def encode(rows: RawRows, wanted: Wanted) -> tuple[bytes, str]:
    """A body of completed rows, and its content type."""
    label = Label(wanted.digest, rows.style, rows.broken.count)
    if not len(rows) or any(isinstance(cells, list) for cells in rows.columns.values()):
        return _as_msgpack(rows.columns), f"{MSGPACK}; {label}"
    batch = pa.record_batch({name: _self_contained(cells) for name, cells in rows.columns.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes(), f"{ARROW}; {label}"


def _as_msgpack(columns: Mapping[str, Cells]) -> bytes:
    packer = msgpack.Packer(default=packable, unicode_errors="surrogatepass")

    def packed(row: tuple[object, ...]) -> bytes:
        with suppress(ValueError, TypeError, OverflowError):
            return bytes(packer.pack(dict(zip(columns, row, strict=True))))
        return bytes(packer.pack(None))

    lists = [cells if isinstance(cells, list) else python_cells(cells) for cells in columns.values()]
    return as_array(len(lists[0]), b"".join(map(packed, zip(*lists, strict=True))))


def _self_contained(cells: pa.Array) -> pa.Array:
    """The cells without anything of the rows around them, such as the other entries of a dictionary."""
    cells = pa.concat_arrays([decoded(usual_layout(cells))])
    return cells if (kind := written_out(cells.type)) == cells.type else cells.cast(kind)
