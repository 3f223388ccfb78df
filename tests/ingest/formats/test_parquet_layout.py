"""Parquet files whose row groups, pages or footer are unusual or damaged."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_dp.errors import InputError
from stream_dp.ingest.formats.thrift import read_struct
from stream_dp.ingest.wanted import Each, Fields
from stream_dp.spec.expressions.program import Program
from tests.ingest.reading import as_parquet, posted, read_file, sent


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
        "import sys, pyarrow as pa, pytest; from stream_dp.ingest.sources.inputs import *\n"
        "from tests.ingest.reading import *\n"
        "for read in (read_file, sent):\n"
        "    with pytest.raises(InputError, match='damaged'):\n"
        "        read(Path(sys.argv[1]), Fields('user'))\n"
        "assert pa.default_memory_pool().max_memory() < 2**24"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.parquet"], check=True)


def test_a_row_group_that_is_read_through_a_buffer_is_read_whole(tmp_path):
    """The 40 MB of padding is among the columns of `user`."""
    users = [f"user {number}" for number in range(40_000)]
    path = tmp_path / "a.parquet"
    path.write_bytes(plain_parquet({"user": users, "user.padding": ["x" * 1000] * len(users)}))
    assert read_file(path, Fields("user")).lines == list(range(1, len(users) + 1))
    assert sent(path, Fields("user")).rows == list(zip(users))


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
        read_file(tmp_path / "a.parquet", Fields("user"))


def with_inserted(body, at, extra):
    """A file of one column, with more bytes in it and a footer that counts them."""
    cut = len(body) - 8 - int.from_bytes(body[-8:-4], "little")
    stored = pq.read_metadata(pa.BufferReader(body)).row_group(0).column(0).total_compressed_size
    before, after = (thrift(size) + b"\x26" + thrift(4) for size in (stored, stored + len(extra)))
    assert body[cut:].count(before) == 1
    footer = body[cut:-8].replace(before, after)
    return body[:at] + extra + body[at:cut] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


@pytest.mark.parametrize(
    "members",
    [b"\xf9\xfc\xe8\x07" + bytes(1000), b"\xfc\0" * 1000, b"\xf1" * 1000, b"\xf5" + thrift(2**32 + 1)],
    ids=["a long list", "many structs", "many booleans", "an integer too wide"],
)
def test_a_page_header_that_is_costly_or_ambiguous_to_read_is_refused(members):
    body = plain_parquet({"user": ["ann"]})
    last = read_struct(body, 4, 100)[1] - 1
    assert posted(with_inserted(body, last, b"\xf5\x02"), Fields("user")).rows == [("ann",)]
    with pytest.raises(InputError, match="header cannot be read"):
        posted(with_inserted(body, last, members), Fields("user"))


def test_an_index_page_is_passed_over():
    body = with_inserted(plain_parquet({"user": ["ann"]}), 4, b"\x15\x02\x15\0\x15\0\x3c\0\0")
    assert posted(body, Fields("user")).rows == [("ann",)]


NESTED = {
    "list": (pa.list_(pa.string()), lambda text: [text]),
    "large list": (pa.large_list(pa.string()), lambda text: [text]),
    "fixed-size list": (pa.list_(pa.string(), 1), lambda text: [text]),
    "map": (pa.map_(pa.string(), pa.string()), lambda text: [("a", text)]),
    "struct": (pa.struct({"a": pa.string()}), lambda text: {"a": text}),
    "list of structs": (pa.list_(pa.struct({"a": pa.string()})), lambda text: [{"a": text}]),
    "map of lists": (pa.map_(pa.string(), pa.list_(pa.string())), lambda text: [("a", [text])]),
}


@pytest.mark.parametrize("shape", NESTED)
@pytest.mark.parametrize("max_bytes", [4000, 4_000_000])
def test_nested_text_that_has_a_dictionary_in_some_row_groups_is_sent_whole(tmp_path, shape, max_bytes):
    """The last group's one row is too few for a dictionary."""
    kind, nest = NESTED[shape]
    users = [str(number) for number in range(2001)]
    extra = pa.array([nest(f"text {number % 7}") for number in range(len(users))], kind)
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"user": users, "extra": extra}), path, row_group_size=1000)
    fields = Fields("user", each={"extra": Each((), (), Program())}) if "list" in shape[:4] else Fields("user")
    fields = replace(fields, texts=("extra.a",)) if shape == "struct" else fields
    assert sent(path, fields, max_bytes).rows == read_file(path, fields).rows
    assert [row[0] for row in sent(path, fields, max_bytes).rows] == users
