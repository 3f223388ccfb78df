"""Adding one user's rows, however odd, changes no other user's reading: in any format, folder and way of sending."""

import csv
import io
import json
import math
import random
from dataclasses import replace
from functools import partial

import msgpack
import pyarrow as pa
import pytest

from stream_dp.errors import InputTooLargeError
from stream_dp.ingest import streams
from stream_dp.ingest.formats import json_lines
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.rows import read_rows
from stream_dp.ingest.small import body_rows
from stream_dp.sending.delivery import Sender
from stream_dp.sending.kafka.messages import message_batches
from tests.ingest.reading import Outcome, as_arrow, as_parquet, delivered, for_sending, posted, read_file
from tests.support.specs import make_spec

ODD_USER = "mallory"
FIELDS = fields_of(
    make_spec(
        fields={"same": "note != tag", "parity": "org % 2"},
        by=["os", "params.os", "same", "parity"],
        discover=True,
        value="ms",
        where="version(app) >= '1.9' or org < ms",
    )
)
COLUMNS = ("user", "time", "os", "params", "note", "tag", "org", "ms", "app")
ODD_TEXTS = [
    *(
        "",
        " ",
        '"',
        '""',
        '"open',
        'shut"',
        "\\",
        '\\"',
        "a,b;c\td|e",
        "\r",
        "\r\n",
        "\ufeff",
        "\0",
        "NULL",
        "é" * 3000,
    ),
    *("x\nann,2024-01-01,ios,,a,b,1,2,2.0\ny", "x;y;z;w;v;u;t;s;r;q\n" * 40, '"}{"user":"ann"}', "]}", "1,5", "1.234"),
    *('{"resourceLogs": []}', "[[[[", '[{"key": "os", "value": {"int_value": 1}}]', "user,time,os", "#Fields: user"),
]
ODD_VALUES = [None, True, -0.0, 1e308, math.nan, 2**63 - 1, [], [[1]], {}, {"os": 1}, [{"user": "ann"}]]
PAIRS = pa.list_(
    pa.struct({"key": pa.string(), "value": pa.struct({"string_value": pa.string(), "int_value": pa.int64()})})
)


def usual_row(rng, user):
    pairs = [{"key": rng.choice(["os", "other"]), "value": {"string_value": "web", "int_value": None}}]
    cells = [user, "2024-01-01T09:30:00Z", rng.choice(["web", None]), rng.choice([pairs, None])]
    cells += [rng.choice(["a", 'say "b"', "c\nd", None]), "a", str(2**60 + rng.randrange(9)), rng.choice(["1.5", "x"])]
    return dict(zip(COLUMNS, [*cells, rng.choice(["1.10", "1.8"])], strict=True))


def odd_row(rng, typed):
    row = usual_row(rng, ODD_USER) | {"params": [{"key": "os", "value": {"string_value": None, "int_value": 7}}]}
    names = rng.sample([name for name in COLUMNS[1:] if name != "params" or not typed], 3)
    return row | {name: rng.choice(ODD_TEXTS if typed else ODD_TEXTS + ODD_VALUES) for name in names}


def as_csv(rows, **dialect):
    writer = csv.writer(text := io.StringIO(), **dialect)
    writer.writerow(COLUMNS)
    writer.writerows([json.dumps(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in rows)
    return text.getvalue().encode()


def as_table(rows):
    """A column's type is inferred, so one user's row can change it from null to text."""
    columns = {name: [row[name] for row in rows] for name in COLUMNS}
    return pa.table(columns | {"params": pa.array(columns["params"], PAIRS)})


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


# By file name: how rows are written, whether a column has one type, and the stream's settings.
FORMATS = {
    "a.csv": (as_csv, False, {}),
    "semicolons.csv": (partial(as_csv, delimiter=";", quoting=csv.QUOTE_ALL), False, {}),
    "utf16.tsv": (lambda rows: as_csv(rows, delimiter="\t").decode().encode("utf-16"), False, {"encoding": "utf-16"}),
    "spark.csv": (
        partial(as_csv, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
        False,
        {"quoting": "backslash"},
    ),
    "a.ndjson": (as_lines, False, {}),
    "a.json": (lambda rows: json.dumps(rows, indent=1).encode(), False, {}),
    "envelopes.ndjson": (
        lambda rows: as_lines([{"batch": rows[:2]}, {"batch": rows[2:]}]),
        False,
        {"records": "batch"},
    ),
    "a.msgpack": (msgpack.packb, False, {}),
    "a.parquet": (lambda rows: as_parquet(as_table(rows), row_group_size=7), True, {}),
    "a.arrows": (lambda rows: as_arrow(as_table(rows)), True, {}),
}
MERGED = {
    "a.ndjson": "application/x-ndjson",
    "envelopes.ndjson": "application/json",
    "a.msgpack": "application/msgpack",
}


def by_send(path, fields):
    """A proxy refuses any body over a size that forces splits, and that one long row can pass."""
    outcome = Outcome()

    def post(body, content_type, key):
        if len(body) > 5000:
            raise InputTooLargeError("413")
        outcome.rows += posted(body, fields, content_type).rows
        return {"errors": []}

    sender = Sender(lambda: {name: getattr(fields.wanted, name) for name in vars(replace(fields.wanted))}, post)
    for batch in sender.batches(path):
        list(sender.deliver(batch))
    return outcome


def by_merged_requests(rows, name, fields):
    """Each row is a request. One that cannot be merged is read alone."""
    bodies = [FORMATS[name][0]([row]) for row in rows]
    cut = [body_rows(body, MERGED[name], None, fields.wanted, 2**20) for body in bodies]
    outcome, merged = Outcome(), [each for each in cut if each]
    for columns in read_rows(merged[0].find_cells([x for each in merged for x in each.items], fields.wanted), fields):
        outcome.add(columns)
    outcome.rows += [row for body, own in zip(bodies, cut, strict=True) if not own for row in posted(body, fields).rows]
    return outcome


def readings(rows, name, path):
    """What becomes of the other users' rows, by each way in."""
    write, _, settings = FORMATS[name]
    fields = replace(FIELDS, **settings)
    path.write_bytes(write(rows))
    ways = {"run": read_file(path, fields), "send": by_send(path, fields), "post": posted(path.read_bytes(), fields)}
    if name in MERGED:
        ways["merged"] = by_merged_requests(rows, name, fields)
    if name == "a.ndjson":
        batches = message_batches(list(enumerate(as_lines(rows).splitlines())), for_sending(fields), "topic")
        ways["kafka"] = delivered((batch for _, batch in batches), fields)
    return {way: sorted(repr(row) for row in found.rows if row[0] != ODD_USER) for way, found in ways.items()}


@pytest.mark.parametrize("folder", ["plain", "os=ios/params.os=ios"])
@pytest.mark.parametrize("name", FORMATS)
def test_adding_one_users_rows_changes_no_other_users_reading(name, folder, tmp_path, monkeypatch):
    rng, path = random.Random(name + folder), tmp_path / folder / name
    path.parent.mkdir(parents=True)
    for _ in range(8):
        monkeypatch.setattr(streams, "PIECE_BYTES", rng.choice([4000, 2**22]))
        monkeypatch.setattr(json_lines, "_COMPILED_LINES", rng.choice([0, 512]))
        rows = [usual_row(rng, f"u{user}") for user in range(rng.choice([12, 40]))]
        if rng.random() < 0.3:
            rows = [row | {"os": None, "params": None} for row in rows]
        without = readings(rows, name, path)
        assert without["run"] == without["send"] != []
        for _ in range(6):
            rows.insert(rng.choice([0, 1, rng.randint(0, len(rows))]), odd_row(rng, FORMATS[name][1]))
        assert readings(rows, name, path) == without
