"""Reads input to plain Python values, by each of the ways in."""

import io
import math
import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from stream_dp.ingest.formats import extracts
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import body_pieces, file_pieces, table_pieces
from stream_dp.ingest.wanted import Fields
from stream_dp.sending.batches import BODY_BYTES, batches_of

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

    def add(self, columns):
        cells = [columns.user.to_pylist()]
        cells += [] if columns.time is None else [columns.time.tolist()]
        cells += [texts.to_pylist() for texts in columns.texts.values()]
        cells += [[None if math.isnan(x) else x for x in xs.tolist()] for xs in columns.numbers.values()]
        for vectors in columns.vectors.values():
            values = iter(vectors.values.tolist())
            cells.append([next(values) if present else None for present in vectors.present])
        self.rows += zip(*cells, strict=True)
        self.lines += columns.lines.tolist()
        self.no_user += columns.no_user
        self.no_time += columns.no_time
        self.rejected += columns.rejected
        self.errors += [(error.line, error.field, error.cause) for error in columns.errors]
        return self

    @property
    def fates(self):
        """All but the errors, of which each piece keeps only its first few."""
        return self.rows, self.lines, self.no_user, self.no_time, self.rejected


def read(pieces, fields):
    outcome = Outcome()
    for columns in read_pieces((pickle.loads(pickle.dumps(piece)) for piece in pieces), fields):
        outcome.add(columns)
    return outcome


def read_file(path, fields=FIELDS, portable=False):
    return read(file_pieces(path, fields.wanted, portable=portable), fields)


def read_table(table, fields=FIELDS):
    return read(table_pieces(table, fields.wanted), fields)


def columns_of(table, fields):
    [columns] = read_pieces(table_pieces(table, fields.wanted), fields)
    return columns


def posted(body, fields=FIELDS, content_type=None, encoding=None, limit=1 << 26):
    body, outcome = body.encode() if isinstance(body, str) else body, Outcome()
    for columns in read_pieces(body_pieces(body, content_type, encoding, fields.wanted, limit=limit), fields):
        outcome.add(columns)
    return outcome


def for_sending(fields):
    return replace(fields.wanted, for_sending=True)


def batches(data, fields=FIELDS, max_bytes=BODY_BYTES):
    """What `send` makes of a path or a table."""
    wanted = for_sending(fields)
    return batches_of(
        (file_pieces if isinstance(data, Path) else table_pieces)(data, wanted), lambda: wanted, max_bytes
    )


def bodies(data, fields=FIELDS, max_bytes=BODY_BYTES):
    return [
        extracts.encode(batch.rows(for_sending(fields)), fields.wanted)[0] for batch in batches(data, fields, max_bytes)
    ]


def delivered(batches, fields):
    """What the service reads in the batches' bodies, on the lines of their source."""
    outcome = Outcome()
    for batch in batches:
        rows = batch.rows(for_sending(fields))
        body, content_type = extracts.encode(rows, fields.wanted)
        own, lines = posted(body, fields, content_type), [None, *rows.lines.tolist()]
        outcome.rows += own.rows
        outcome.lines += [lines[line] for line in own.lines]
        outcome.errors += [(lines[line], *rest) for line, *rest in own.errors]
        outcome.errors += [(error.line, error.field, error.cause) for error in rows.broken.errors]
        for fate in ("no_user", "no_time", "rejected"):
            setattr(outcome, fate, getattr(outcome, fate) + getattr(own, fate))
    outcome.errors.sort(key=lambda error: error[0])
    return outcome


def sent(data, fields=FIELDS, max_bytes=BODY_BYTES):
    return delivered(batches(data, fields, max_bytes), fields)


def as_parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def as_arrow(table, new=pa.ipc.new_stream, compression=None):
    file = io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return file.getvalue()
