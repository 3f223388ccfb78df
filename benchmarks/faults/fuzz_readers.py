"""Feeds damaged input to the readers. Any error but InputError, a hang, or much memory is a finding.

python benchmarks/faults/fuzz_readers.py --seconds 600
python benchmarks/faults/fuzz_readers.py --only otlp     # or kafka, or a file format
python benchmarks/faults/fuzz_readers.py --case 1234     # one finding again, with its traceback
"""

import argparse
import base64
import faulthandler
import gzip
import io
import json
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import msgpack
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from stream_dp.errors import InputError
from stream_dp.ingest.columns import MAX_ERRORS
from stream_dp.ingest.formats import extracts, json_lines
from stream_dp.ingest.formats.otlp.export import ENCODINGS, Export
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import body_pieces, field_names, file_pieces
from stream_dp.ingest.wanted import Fields
from stream_dp.sending.batches import batches_of
from stream_dp.sending.kafka.messages import message_batches

LIMIT = 1 << 22
MESSAGE_END = b"\x1e\x1e"
MAX_SECONDS = 20
MAX_MEBIBYTES = 1000

FIELDS = [
    Fields("user", "time", ("key",), ("value",), {"vector": 2}),
    Fields("user", "time", ("device.os",), ("value",), timezone="America/New_York", decimal=","),
    Fields("value", "key", ("time", "vector"), ("user",), time_format="%d/%m/%Y %H:%M"),
    Fields("key", "value", ("user",), ("time",), {"device.os": 1}),
    Fields("user", "ts", ("severity", "trace_id", "scope.name", "raw", "body"), ("severity_number",)),
]
TOKENS = [
    *(bytes([byte]) for byte in b"\"',;\t|\n\r\\{}[]:.-+eE 0\x00\xff\x80\xc1\xdd\xdf\x7f"),
    *(b"NaN", b"null", b"1e999", b"9" * 30, b"9" * 5000, b"[" * 2000, b'{"a":' * 300, b"\\ud800", b'""'),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\xff" * 4, b"\xff\xff\xff\x7f", b"e\xcc\x81", b"\r\n", b"\x91" * 2000),
    *(b"0000", b"9999", b"24:00", b"+99:99", b"1,234", b"9223372036854775807", b"\xd6\xff\0\0\0\1"),
]


def make_events():
    times = ["2024-03-10T02:30:00", "2024-01-01 00:00:00.5+01:00", "1700000000.25", "1700000000123", "NA"]
    return [
        {
            "user": f"u{number}" if number % 4 else f"{number}.0",
            "time": times[number % 5],
            "key": ["é", 'a "b"', "two\nlines", "1/2/2024 3:04"][number % 4],
            "value": number * 1.5,
            "vector": [number, 0.5],
            "device": {"os": "ios"},
        }
        for number in range(40)
    ]


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(*arguments, file, **options)
    return file.getvalue()


def write_arrow(table, file, new, compression=None):
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, 10)


def write_zip(data, file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("events"), data, zipfile.ZIP_DEFLATED)


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": any_value(item)} for key, item in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(any_value, value))}}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    return {{str: "stringValue", int: "intValue", float: "doubleValue"}[type(value)]: value}


def make_export(events):
    def described(event):
        return {"attributes": any_value(event | {"raw": b"id"})["kvlistValue"]["values"]}

    own = {"timeUnixNano": "1700000000123456789", "severityNumber": 9, "traceId": "ab" * 16}
    records = [own | (described(e) if n % 2 else {"body": any_value(e)}) for n, e in enumerate(events)]
    scopes = [{"scope": {"name": "shop"}, "logRecords": [*records[:15], {}, {"body": any_value("text")}]}]
    return {"resourceLogs": [{"resource": described(events[0]), "scopeLogs": scopes}] * 2}


def make_samples():
    events = make_events()
    rows = [["user", "time", "key", "value", "vector", "device.os"], *map(dict.values, events)]
    cells = [[str(cell).replace('"', '""') for cell in row] for row in rows]
    text = "".join(",".join(c if c.isalnum() else f'"{c}"' for c in row) + "\n" for row in cells)
    table = pa.Table.from_pylist(events)
    typed = table.set_column(0, "user", table["user"].dictionary_encode())
    typed = typed.set_column(1, "time", pa.array([datetime(2024, 1, 1 + day % 28) for day in range(40)]))
    typed = typed.set_column(2, "key", pa.array([date(2024, 1, 1 + day % 28) for day in range(40)]))
    typed = typed.set_column(3, "value", pa.array([Decimal(number) / 4 for number in range(40)]))
    mapped = table.set_column(5, "device", pa.array([{"os": "ios"}] * 40, pa.map_(pa.string(), pa.string())))
    viewed = mapped.set_column(0, "user", table["user"].cast(pa.string_view()))
    viewed = viewed.set_column(2, "key", pa.RunEndEncodedArray.from_arrays([9, 40], ["a", "b"]))
    export = make_export(events)
    return [
        ("otlp.json", json.dumps(export).encode()),
        ("otlp.x-protobuf", json_format.ParseDict(export, ExportLogsServiceRequest()).SerializeToString()),
        ("kafka", MESSAGE_END.join([json.dumps(e, indent=1).encode() for e in events] + [*map(msgpack.packb, events)])),
        ("parquet", written(pq.write_table, mapped, compression="none", store_schema=False)),
        ("arrow", written(write_arrow, viewed, new=pa.ipc.new_stream)),
        ("csv", text.encode()),
        ("csv", ("Title\r\n" + text.replace(",", ";")).encode("utf-16")),
        ("ndjson", "\n".join(map(json.dumps, events)).encode()),
        ("json", json.dumps(events, indent=1).encode()),
        ("json", "".join(json.dumps(event, indent=1) for event in events).encode()),
        ("msgpack", msgpack.packb(events)),
        ("msgpack", b"".join(map(msgpack.packb, events))),
        ("parquet", written(pq.write_table, table, compression="none", row_group_size=10)),
        ("parquet", written(pq.write_table, typed, store_schema=False, data_page_version="2.0")),
        ("arrow", written(write_arrow, typed, new=pa.ipc.new_stream)),
        ("arrow", written(write_arrow, table, new=pa.ipc.new_file, compression="zstd")),
    ]


def damage(data, dice):
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 2, 4, 16])):
        at, other, length = dice.randint(0, len(data)), dice.randint(0, len(data)), dice.randint(1, 40)
        token = dice.choice(TOKENS)
        end, new = dice.choice(
            [
                (at, token),
                (at + len(token), token),
                (at + 1, dice.randbytes(1)),
                (at + 1, b"%d" % dice.randrange(10)),
                (at + length, b""),
                (at, data[other : other + length]),
            ]
        )
        data[at:end] = new
    return bytes(data[: dice.randint(0, len(data))] if dice.random() < 0.05 else data)


def make_case(case, samples):
    dice = random.Random(case)
    suffix, data = dice.choice(samples)
    data = damage(data, dice)
    if dice.random() < 0.2:
        packers = [
            lambda: gzip.compress(data, mtime=0),
            lambda: pa.compress(data, "zstd", asbytes=True),
            lambda: written(write_zip, data),
        ]
        data = dice.choice(packers)()
        data = damage(data, dice) if dice.random() < 0.7 else data
    return suffix, data, dice.choice(FIELDS), dice.choice([300, 2000, LIMIT])


def read_all(pieces, fields):
    return check(read_pieces(pieces, fields))


def send(batch, fields):
    body, content_type = extracts.encode(batch.rows(replace(fields.wanted, for_sending=True)), fields.wanted)
    return read_all(body_pieces(body, content_type, None, fields.wanted, limit=LIMIT), fields)


def check(all_columns):
    """Returns how many rows there were, whatever their fate."""
    rows = 0
    for columns in all_columns:
        rows += len(columns.lines) + columns.no_user + columns.no_time + columns.rejected
        count = len(columns.lines)
        for strings in (columns.user, *columns.texts.values()):
            strings.validate(full=True)
            assert len(strings) == count
        assert None not in columns.user.to_pylist()
        assert all(len(values) == count for values in (columns.time, *columns.numbers.values()))
        assert all(len(vector.values) == vector.present.sum() for vector in columns.vectors.values())
        assert len(columns.errors) <= min(columns.rejected, MAX_ERRORS)
        assert all(error.cause.isprintable() and error.cause != "cannot be read" for error in columns.errors)

    return rows


def read_export(data, encoding, fields):
    compression = "gzip" if data.startswith((b"\x1f\x8b", b"\x28\xb5", b"PK")) else None
    export = Export(data, ENCODINGS[f"application/{encoding}"], compression, LIMIT)
    read_all(export.pieces(fields.wanted), fields)


def read_messages(data, fields):
    """No message may refuse its batch, or be more or less than one row."""
    messages, wanted = list(enumerate(data.split(MESSAGE_END))), replace(fields.wanted, for_sending=True)
    try:
        rows = sum(send(batch, fields) for _, batch in message_batches(messages, wanted, "topic"))
    except InputError as error:
        raise AssertionError(error) from error
    assert rows == len(messages) or fields.records


def attempts(path, data, fields, max_bytes):
    if ".otlp." in path.name:
        yield lambda: read_export(data, path.suffix[1:], fields)
        return
    if path.suffix == ".kafka":
        yield lambda: read_messages(data, fields)
        return
    wanted = replace(fields.wanted, for_sending=True)
    yield lambda: read_all(body_pieces(data, None, None, fields.wanted, limit=LIMIT), fields)
    yield lambda: read_all(file_pieces(path, fields.wanted), fields)
    yield lambda: field_names(path)
    yield lambda: [send(batch, fields) for batch in batches_of(file_pieces(path, wanted), lambda: wanted, max_bytes)]


def run_case(case, samples, folder):
    """Yields each unexpected error."""
    suffix, data, fields, max_bytes = make_case(case, samples)
    # Samples are short, so half of the cases are sent to the compiled reading of JSON lines by force.
    json_lines._COMPILED_LINES = case % 2 * 512
    path = folder / f"events.{suffix}"
    path.write_bytes(data)
    for attempt in attempts(path, data, fields, max_bytes):
        try:
            attempt()
        except InputError:
            pass
        except Exception as error:
            yield error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--case", type=int)
    parser.add_argument("--only", default="", help="a kind of input; a case's number holds only with the same kind")
    arguments = parser.parse_args()
    warnings.simplefilter("error")
    faulthandler.enable()
    samples, findings = [sample for sample in make_samples() if sample[0].startswith(arguments.only)], Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.case is not None:
            for error in run_case(arguments.case, samples, folder):
                raise error
            return 0
        print(f"After a crash or a hang, its number is in {folder / 'case'}", flush=True)
        case, end, peak = arguments.first, time.monotonic() + arguments.seconds, 0
        while time.monotonic() < end and peak <= MAX_MEBIBYTES:
            (folder / "case").write_text(str(case))
            faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
            for error in run_case(case, samples, folder):
                frame = traceback.extract_tb(error.__traceback__)[-1]
                kind = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                findings[kind] += 1
                if findings[kind] == 1:
                    print(f"case {case}: {kind}: {str(error)[:100]!a}", flush=True)
            faulthandler.cancel_dump_traceback_later()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
            case += 1
    print(f"cases {arguments.first} to {case - 1}: {len(findings)} kinds of finding, peak memory {peak} MiB")
    return int(bool(findings) or peak > MAX_MEBIBYTES)


if __name__ == "__main__":
    sys.exit(main())
