"""Reads input to plain Python values, by each of the ways in."""

import io
import math
import pickle
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from stream_dp.ingest.columns import Fields
from stream_dp.ingest.sources.inputs import body_pieces

FIELDS = Fields("user", "time", texts=("key",), numbers=("value",))
USER_AND_KEY = Fields("user", texts=("key",))
SECOND = 10**9
NEW_YEAR = 1_704_067_200 * SECOND


@dataclass
class Outcome:
    """`rows` holds user, time, texts, numbers and vectors, with None for a missing one."""

    rows: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    no_user: int = 0
    no_time: int = 0
    rejected: int = 0
    errors: list = field(default_factory=list)

    def add(self, columns, line_offset=0):
        cells = [columns.user.to_pylist()]
        cells += [] if columns.time is None else [columns.time.tolist()]
        cells += [texts.to_pylist() for texts in columns.texts.values()]
        cells += [[None if math.isnan(x) else x for x in xs.tolist()] for xs in columns.numbers.values()]
        for vectors in columns.vectors.values():
            values = iter(vectors.values.tolist())
            cells.append([next(values) if present else None for present in vectors.present])
        self.rows += zip(*cells, strict=True)
        self.lines += (columns.lines + line_offset).tolist()
        self.no_user += columns.no_user
        self.no_time += columns.no_time
        self.rejected += columns.rejected
        self.errors += [(error.line + line_offset, error.field, error.cause) for error in columns.errors]
        return self

    @property
    def fates(self):
        """All but the errors, of which each piece keeps only its first few."""
        return self.rows, self.lines, self.no_user, self.no_time, self.rejected


def read(pieces):
    outcome = Outcome()
    for piece in pieces:
        outcome.add(pickle.loads(pickle.dumps(piece)).read())
    return outcome


def posted(body, fields=FIELDS, content_type=None, encoding=None, limit=1 << 26):
    body = body.encode() if isinstance(body, str) else body
    return read(body_pieces(body, content_type, encoding, fields, limit=limit))


def sent(bodies, fields=FIELDS):
    outcome = Outcome()
    for body in bodies:
        for piece in body_pieces(body.content, body.content_type, None, fields, limit=1 << 26):
            outcome.add(piece.read(), body.line_offset)
    return outcome


def as_parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def as_arrow(table, new=pa.ipc.new_stream, compression=None):
    file = io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return file.getvalue()
