"""Runs expressions on records and tables, through a spec."""

import math

from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import table_pieces
from tests.support.specs import make_spec

REJECTED = "rejected"


def spec_with(fields, metrics=None, stream=None, budget=None, **metric):
    return make_spec(metrics, stream, budget, fields, **metric)


def fields_for(expression, use="key", **stream):
    """A spec's fields, with the expression as its one key or value."""
    metric = {"by": ["x"], "discover": True} if use == "key" else {"value": "x"}
    return fields_of(spec_with({"x": expression}, stream={"time": None} | stream, **metric))


def results(fields, pieces, rows):
    """What `x` is in each row."""
    found = [REJECTED] * rows
    for columns in read_pieces(pieces, fields):
        values = columns.texts["x"].to_pylist() if fields.texts else columns.numbers["x"].tolist()
        for line, value in zip(columns.lines.tolist(), values, strict=True):
            found[line - 1] = None if isinstance(value, float) and math.isnan(value) else value
    return found


def evaluated(expression, records, use="key", **stream):
    fields = fields_for(expression, use, **stream)
    return results(fields, table_pieces([{"user": "u"} | record for record in records], fields.wanted), len(records))
