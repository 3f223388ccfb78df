"""A few bytes of Parquet or Arrow can stand for gigabytes. They are worked on in slices."""

import numpy as np
import pyarrow as pa
import pytest

from stream_dp.ingest import rows
from stream_dp.ingest.formats import record_batches
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.sources.inputs import file_pieces
from tests.ingest.reading import as_arrow, as_parquet, read_file, sent
from tests.support.specs import make_spec

ROWS, LONG = 3000, "x" * 16_000


def shared(text):
    return pa.DictionaryArray.from_arrays(np.zeros(ROWS, np.int32), [text])


@pytest.mark.parametrize(
    ("metric", "write"),
    [
        ({"where": "a != b"}, as_parquet),
        ({"where": "a != b"}, as_arrow),
        ({"each": "a"}, as_parquet),
        ({"each": "tags", "where": "a != tags"}, as_parquet),
    ],
)
def test_rows_that_share_a_long_entry_are_read_in_slices_of_bounded_size(metric, write, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "SLICE_BYTES", 2**22)
    monkeypatch.setattr(record_batches, "BATCH_BYTES", 2**22)
    table = pa.table({"user": ["u"] * ROWS, "a": shared(LONG), "b": shared("y"), "tags": [["p", "q"]] * ROWS})
    (path := tmp_path / "events").write_bytes(write(table))
    fields = fields_of(make_spec(stream={"time": None}, **metric))
    sizes = [len(each.lines) for each in rows.read_pieces(file_pieces(path, fields.wanted), fields)]
    assert sum(sizes) == ROWS
    assert (max(sizes) - 1) * len(LONG) * (2 if metric.get("each") == "tags" else 1) <= 2**22


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_a_column_with_a_long_entry_stays_a_dictionary_though_its_writer_gave_that_up(codec, tmp_path):
    texts = ["first", "second"] + [LONG] * 50 + [f"text {number}" for number in range(5000)]
    table = pa.table({"user": texts, "a": [text[:9] for text in texts]})
    (path := tmp_path / "a.parquet").write_bytes(as_parquet(table, dictionary_pagesize_limit=20_000, compression=codec))
    wanted = fields_of(make_spec(stream={"time": None}, by=["a"], discover=True)).wanted
    [piece] = file_pieces(path, wanted)
    assert [pa.types.is_dictionary(cells.type) for cells in piece.rows(wanted).columns.values()] == [True, False]


def test_a_row_that_is_too_large_once_written_out_is_rejected_alone(tmp_path):
    lists = pa.ListArray.from_arrays([0, 1, ROWS - 1, ROWS], shared(2 * LONG))
    (path := tmp_path / "a.arrows").write_bytes(as_arrow(pa.table({"user": ["a", "b", "c"], "tags": lists})))
    fields = fields_of(make_spec(stream={"time": None}, where="tags[1] is not null"))
    for outcome in (read_file(path, fields), sent(path, fields)):
        assert (outcome.rows, [line for line, _, _ in outcome.errors]) == ([("a",), ("c",)], [2])


def test_rows_that_share_a_long_entry_of_fixed_length_are_read_a_few_at_a_time(tmp_path):
    entry = pa.array([LONG.encode()] * 100, pa.binary(len(LONG)))
    table = pa.table({"user": ["a"] * 20_000, "a": pa.chunked_array([entry] * 200)})
    (path := tmp_path / "a.parquet").write_bytes(as_parquet(table))
    wanted = fields_of(make_spec(stream={"time": None}, where="a is not null")).wanted
    sizes = [len(piece.rows(wanted)) for piece in file_pieces(path, wanted)]
    assert (sum(sizes), max(sizes) * len(LONG) < 2**27) == (20_000, True)
