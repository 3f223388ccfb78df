import gzip
import json
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.bodies import file_bodies
from stream_dp.ingest.columns import Fields
from stream_dp.ingest.sources import body_pieces, file_pieces
from tests.ingest.reading import USER_AND_KEY, as_arrow, as_parquet, posted, read, sent

LIMIT = 1 << 20
ZEROS = pa.table({"user": np.zeros(4_000_000, np.int64)})
COPIES = pa.table({"user": pa.DictionaryArray.from_arrays(np.zeros(4000, np.int32), ["u" * 100_000])})
BOMBS = {
    "gzip": lambda: gzip.compress(b"user\n") + gzip.compress(b"1\n" * LIMIT) * 100,
    "gzip twice": lambda: gzip.compress(gzip.compress(b"user\n" + b"1\n" * LIMIT)),
    "zstd": lambda: pa.compress(b"user\n" + b"1\n" * LIMIT, "zstd", asbytes=True),
    "parquet runs": lambda: as_parquet(ZEROS),
    "parquet page": lambda: as_parquet(pa.table({"user": ["u" * 40 * LIMIT]}), compression="zstd"),
    "parquet dictionary": lambda: as_parquet(COPIES, store_schema=False, write_statistics=False),
    "parquet prefixes": lambda: as_parquet(
        pa.table({"user": ["u" * 100_000] * 400}), use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
    "arrow stream": lambda: as_arrow(ZEROS, compression="zstd"),
    "arrow file": lambda: as_arrow(ZEROS, pa.ipc.new_file, "zstd"),
    "arrow dictionary": lambda: as_arrow(COPIES),
    "arrow nulls": lambda: as_arrow(pa.table({"user": pa.nulls(10**8)})),
    "arrow runs": lambda: as_arrow(pa.table({"user": pa.RunEndEncodedArray.from_arrays([9999], ["u" * 9999])})),
}
# Buffers must not outlive the pool that they came from.
POOLS = []


@pytest.mark.parametrize("kind", BOMBS)
def test_a_body_that_expands_past_the_limit_is_refused_before_it_has(kind):
    body, usual = BOMBS[kind](), pa.default_memory_pool()
    assert len(body) < LIMIT
    POOLS.append(pa.proxy_memory_pool(usual))
    pa.set_memory_pool(POOLS[-1])
    try:
        with pytest.raises(InputTooLargeError, match="1,048,576 bytes"):
            body_pieces(body, None, None, Fields("user"), limit=LIMIT)
    finally:
        pa.set_memory_pool(usual)
    assert POOLS[-1].max_memory() < 8 * LIMIT


def test_a_body_of_exactly_the_limit_is_read():
    assert posted(gzip.compress(b"user\n" + b"1" * 95), Fields("user"), encoding="gzip", limit=100).rows


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("csv", b"user,key\n1,a\n2,%s\n3,c\n"),
        ("ndjson", b'{"user":1,"key":"a"}\n{"user":2,"other":"%s"}\n{"user":3,"key":"c"}'),
        ("json", b'[{"user":1,"key":"a"},{"user":2,"other":"%s"},{"user":3,"key":"c"}]'),
    ],
)
def test_a_line_over_the_limit_is_one_rejected_row(suffix, content, tmp_path):
    path = tmp_path / f"events.{suffix}"
    path.write_bytes(content % (b"x" * (8 << 20)))
    outcome = read(file_pieces(path, USER_AND_KEY))
    assert outcome.rows == [("1", "a"), ("3", "c")]
    assert [cause for _, _, cause in outcome.errors] == ["is longer than 8 MiB"]
    assert sent(file_bodies(path), USER_AND_KEY).fates == outcome.fates


@pytest.mark.parametrize(("depth", "rejected"), [(100, 0), (101, 1), (100_000, 1)])
def test_json_may_be_nested_a_hundred_deep(depth, rejected):
    line = '{"user":"[[[", "other":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
    assert posted(line, Fields("user")).rejected == rejected


@pytest.mark.parametrize("line", ['user,x\n1,"{}"', '{{"user":1,"x":{}}}'])
def test_a_vector_may_have_a_hundred_thousand_dimensions(line):
    vector = np.random.default_rng(0).normal(size=100_000).tolist()
    assert posted(line.format(json.dumps(vector)), Fields("user", vectors={"x": 100_000})).rows == [("1", vector)]


@pytest.mark.parametrize("body", [b"\xdd\xff\xff\xff\xff", b"\x81\xa1a\xdb\xff\xff\xff\xff", b"\x91" * 5000])
def test_msgpack_that_promises_more_than_it_holds_is_refused(body):
    with pytest.raises(InputError):
        posted(body)


def test_no_damaged_byte_in_a_parquet_footer_ends_the_process():
    body = as_parquet(pa.table({"user": [["a"]]}), store_schema=False)
    for at in range(len(body) - 8 - int.from_bytes(body[-8:-4], "little"), len(body)):
        for byte in (0, 2, 0x19):
            try:
                posted(body[:at] + bytes([byte]) + body[at + 1 :], Fields("user"))
            except InputError as error:
                assert "request body" in str(error)


def thrift(number):
    """An integer as Parquet's headers and footer hold it."""
    groups = [number << 1 >> shift & 0x7F for shift in range(0, number.bit_length() + 1, 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def plain_parquet(columns):
    options = {"use_dictionary": False, "write_statistics": False, "store_schema": False, "row_group_size": 10**7}
    return as_parquet(pa.table(columns), compression="none", **options)


@pytest.mark.parametrize("rows", [1, 5_000_000], ids=["read whole", "read through a buffer"])
def test_a_file_whose_page_declares_gigabytes_is_refused_without_taking_them(tmp_path, rows):
    body = plain_parquet({"user": np.arange(rows)})
    # The first page's header has its type, its size and its stored size. The last becomes 2³⁰.
    stored = re.match(rb"PAR1\x15[\x00\x06]\x15[\x80-\xff]*[\0-\x7f]\x15([\x80-\xff]*[\0-\x7f])", body)
    (tmp_path / "a.parquet").write_bytes(body[: stored.start(1)] + thrift(2**30) + body[stored.end(1) :])
    program = (
        "import sys, pyarrow as pa, pytest; from stream_dp.ingest.sources import *\n"
        "from stream_dp.ingest.bodies import file_bodies\n"
        "with pytest.raises(InputError, match='damaged'):\n"
        "    [piece.read() for piece in file_pieces(Path(sys.argv[1]), Fields('user'))]\n"
        "with pytest.raises(InputError, match='damaged'):\n"
        "    list(file_bodies(Path(sys.argv[1])))\n"
        "assert pa.default_memory_pool().max_memory() < 2**24"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.parquet"], check=True)


def test_a_row_group_that_is_read_through_a_buffer_is_read_whole(tmp_path):
    """The 40 MB of padding is among the columns of `user`."""
    users = [f"user {number}" for number in range(40_000)]
    path = tmp_path / "a.parquet"
    path.write_bytes(plain_parquet({"user": users, "user.padding": ["x" * 1000] * len(users)}))
    lines = [line for piece in file_pieces(path, Fields("user")) for line in piece.read().lines.tolist()]
    assert lines == list(range(1, len(users) + 1))
    tables = [pa.ipc.open_stream(body.content).read_all() for body in file_bodies(path)]
    assert pa.concat_tables(tables)["user"].to_pylist() == users


def test_columns_that_each_claim_the_whole_parquet_file_are_refused(tmp_path):
    body = plain_parquet({"user": ["ann"], "user.a": [1], "user.b": [2], "padding": [b"x" * 100_000]})
    cut = len(body) - 8 - int.from_bytes(body[-8:-4], "little")
    footer, group = body[cut:-8], pq.read_metadata(pa.BufferReader(body)).row_group(0)
    for column in map(group.column, range(3)):
        start = b"\x26" + thrift(column.data_page_offset)
        stored = thrift(column.total_compressed_size) + start
        assert footer.count(stored) == 1
        footer = footer.replace(stored, thrift(cut - column.data_page_offset) + start)
    body = body[:cut] + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    (tmp_path / "a.parquet").write_bytes(body)
    with pytest.raises(InputError, match="more bytes than the file has"):
        posted(body, Fields("user"))
    with pytest.raises(InputError, match="more bytes than the file has"):
        list(file_pieces(tmp_path / "a.parquet", Fields("user")))
