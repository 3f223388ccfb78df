import gzip
import io
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pytest

from stream_dp.errors import InputError, UnsupportedFormatError
from stream_dp.ingest.sources.inputs import expand, file_pieces
from stream_dp.ingest.wanted import Fields
from tests.ingest.reading import USER_AND_KEY, as_parquet, batches, bodies, delivered, posted, read_file, sent


def test_globs_and_folders_give_each_file_once_in_order_without_markers(tmp_path):
    for name in ("b.csv", "a.csv", "[x].csv", "deep/c.csv", "_SUCCESS", ".a.crc", ".git/d"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "link.csv").symlink_to("a.csv")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    found = expand([tmp_path / "[x].csv", f"{tmp_path}/b*", "-", tmp_path, f"{tmp_path}/*", "-"])
    assert [path.name for path in found] == ["[x].csv", "b.csv", "-", "a.csv", "c.csv"]


@pytest.mark.parametrize("name", ["absent.csv", "*.csv", "."])
def test_a_name_that_gives_no_file_is_an_input_error(name, tmp_path):
    with pytest.raises(InputError, match=str(tmp_path)):
        expand([tmp_path / name])


def test_standard_input_is_sniffed(monkeypatch):
    content = gzip.compress(as_parquet(pa.table({"user": [1]})))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_file(Path("-"), Fields("user")).rows == [("1",)]


@pytest.mark.parametrize(
    "writes",
    [(b"user,key\n1,a\n2,", b"b\n"), (b'{"user":1,"key":"a"}\n{"user":2,', b'"key":"b"}\n')],
)
def test_whole_lines_are_sent_while_a_pipe_stays_open(writes, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDWR), "wb", buffering=0) as pipe:
        coming = batches(path, USER_AND_KEY)
        for data, row in zip(writes, [("1", "a"), ("2", "b")], strict=True):
            pipe.write(data)
            assert delivered([next(coming)], USER_AND_KEY).rows == [row]
    assert not list(coming)


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "Application/JSON; charset=UTF-8"])
@pytest.mark.parametrize("body", ['[{"user": 1}]', '{"user": 1}', '{"user": 1}\n{}', ' {\n "user": 1\n}\n'])
def test_a_json_body_is_an_array_an_object_or_lines(body, content_type):
    assert posted(body, Fields("user"), content_type).rows == [("1",)]


@pytest.mark.parametrize("body", ["", "\n", "[]", "user\n", b"\x90"])
def test_a_body_may_hold_no_event(body):
    assert posted(body, Fields("user")).fates == ([], [], 0, 0, 0)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"content_type": "text/xml"}, "text/csv"),
        ({"content_type": "text/csv; charset=punycode"}, "utf-8"),
        ({"encoding": "br"}, "gzip or zstd"),
        ({}, "Parquet"),
    ],
)
def test_an_unknown_type_or_encoding_is_answered_with_the_known_ones(options, advice):
    with pytest.raises(UnsupportedFormatError, match=advice):
        posted(b"\1\0\0\2", **options)


LINES = {"csv": (b"user,key\n", b"1,%s\n", b""), "json": (b"[", b'{"user":1,"key":"%s"},', b"{}]")}


@pytest.mark.parametrize("suffix", LINES)
def test_a_large_file_is_cut_in_bounded_memory_and_its_pieces_add_up_to_its_size(suffix, tmp_path):
    start, row, end = LINES[suffix]
    path = tmp_path / f"events.{suffix}.gz"
    path.write_bytes(gzip.compress(start) + gzip.compress(row % (b"k" * 1000) * 1000) * 150)
    with path.open("ab") as file:
        file.write(gzip.compress(end))
    tracemalloc.start()
    size = sum(piece.size for piece in file_pieces(path, USER_AND_KEY.wanted))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size == path.stat().st_size
    assert peak < 75e6


def test_bodies_keep_to_their_size(tmp_path):
    table = pa.table({"user": pa.array(map(str, range(5000))).dictionary_encode(), "key": ["k"] * 5000})
    (tmp_path / "a.parquet").write_bytes(as_parquet(table))
    (tmp_path / "a.csv").write_text("user,key\n" + "".join(f"{user},k\n" for user in range(5000)))
    for data in (*tmp_path.iterdir(), table, table.to_pylist()):
        assert max(map(len, bodies(data, USER_AND_KEY, 5000))) <= 5000
        assert sent(data, USER_AND_KEY, 5000).rows == [(str(user), "k") for user in range(5000)]


def test_reading_imports_no_frame_library(tmp_path):
    events = pa.table({"user": ["a", " b", "NA"] * 9, "time": ["2024-01-01", "1.5", "?"] * 9})
    (tmp_path / "a.parquet").write_bytes(as_parquet(events))
    (tmp_path / "a.csv").write_text(events.to_pandas().to_csv())
    (tmp_path / "a.json").write_text(events.to_pandas().to_json(orient="records"))
    program = (
        "import sys; from stream_dp.ingest.sources.inputs import *\n"
        "from stream_dp.ingest.rows import Fields, read_pieces\n"
        "fields = Fields('user', 'time', numbers=('time',), timezone='Europe/Paris')\n"
        "[list(read_pieces(file_pieces(path, fields.wanted), fields)) for path in expand(sys.argv[1:])]\n"
        "assert not {'pandas', 'polars'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


def test_matching_keys_imports_no_frame_library():
    program = (
        "import sys, pyarrow as pa; from stream_dp.ingest.keys import *\n"
        "texts = arrays.from_values(['a', None, 'a', 'a'], pa.string())\n"
        "[Coded.of(bytes(16), column) for column in (texts.dictionary_encode(), joined([texts, texts]))]\n"
        "assert not {'pandas', 'polars'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
