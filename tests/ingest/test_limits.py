import gzip
import json

import numpy as np
import pyarrow as pa
import pytest

from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.sources.inputs import body_pieces
from stream_dp.ingest.wanted import Fields
from tests.ingest.reading import USER_AND_KEY, as_arrow, as_parquet, posted, read_file, sent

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
            body_pieces(body, None, None, Fields("user").wanted, limit=LIMIT)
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
    outcome = read_file(path, USER_AND_KEY)
    assert outcome.rows == [("1", "a"), ("3", "c")]
    assert [cause for _, _, cause in outcome.errors] == ["is longer than 8 MiB"]
    assert sent(path, USER_AND_KEY).fates == outcome.fates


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


def test_a_compressed_arrow_file_that_declares_an_impossible_size_is_named(tmp_path):
    data = as_arrow(pa.table({"user": ["a" * 1000]}), compression="zstd")
    (path := tmp_path / "a.arrows").write_bytes(
        data.replace((1000).to_bytes(8, "little"), (2**61).to_bytes(8, "little"))
    )
    with pytest.raises(InputTooLargeError, match=r"a\.arrows: needs more memory than there is, or is damaged"):
        read_file(path, Fields("user"))
