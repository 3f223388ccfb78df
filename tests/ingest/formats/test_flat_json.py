"""The compiled reading of JSON lines against the full parser, which is what few lines get."""

import json
import random

import numpy as np
import pytest

from stream_dp.ingest.formats import json_lines
from stream_dp.ingest.formats.flat_json import read_flat
from stream_dp.ingest.formats.lines import as_utf8, line_offsets
from stream_dp.ingest.rows import read_rows
from stream_dp.ingest.wanted import Fields

FIELDS = [
    Fields("user", "time", ("key",), ("value",)),
    Fields("value", None, ("time", "key.é"), ("user",), decimal=","),
    Fields("key", "value", ('a"b', "user"), ("key",)),
]
NAMES = ['"user"', '"time"', '"key"', '"value"', '"key.é"', '"use"', '"users"', '""', '"\\u0075ser"', '"a\\"b"']
PLAIN = [
    *('"ann"', '" 42.0 "', '"NA"', '""', '"é"', '"e\u0301"', '"a,b}"', '"2024-01-01"', '"1,5"', '"\x7f"', '"true"'),
    *("0", "-0", "42", "-7", "42.0", "-0.0", "0.1", "1e2", "1E-99", "2.5e+17", "1704067200", "1704067200.25"),
    *("1704067200123456789", "8999999999999999999", "9007199254740993", "0.30000000000000004441", "1e16"),
    *("true", "false", "null"),
]
OTHER = [
    *('"a\\nb"', '"\\ud800"', '"\t"', '"open', "[1]", '{"é":"x"}', "NaN", "Inf", "-Infinity", "1e999", "1e-400", ""),
    *("9223372036854775808", "-9223372036854775809", "1" * 400, "01", "-", "1.", ".5", "+1", "1e", "1e+", "0x1"),
    *("nul", "nulll", "truee", "falsey", "True", "1 2"),
]


def line_of(rng):
    def gap():
        return rng.choice(["", "", "", " ", "\t\r"])

    names = rng.sample(NAMES[:5], rng.randint(3, 5)) + rng.choices(NAMES, k=rng.choice([0, 0, 1, 2]))
    values = [rng.choice(PLAIN if rng.random() < 0.95 else OTHER) for _ in names]
    members = ",".join(f"{gap()}{name}{gap()}:{gap()}{v}{gap()}" for name, v in zip(names, values, strict=True))
    line = bytearray(f"{gap()}{{{members}}}{gap()}".encode())
    if rng.random() < 0.3:
        at = rng.randrange(len(line) + 1)
        line[at : at + rng.choice([0, 1, 1, 99])] = rng.choice([b"", *(bytes([b]) for b in b'{}",:\\\n\0\f e-.\xe9')])
    return bytes(line) + b"\n"


def everything(columns):
    texts = [column.to_pylist() for column in (columns.user, *columns.texts.values())]
    numbers = [np.nan_to_num(column, nan=-12345).tolist() for column in columns.numbers.values()]
    times = None if columns.time is None else columns.time.tolist()
    return (
        columns.lines.tolist(),
        texts,
        numbers,
        times,
        columns.no_user,
        columns.no_time,
        columns.rejected,
        columns.errors,
    )


@pytest.mark.parametrize("fields", FIELDS)
@pytest.mark.parametrize(("blocks", "lines"), [(300, 1), (100, 8), (3, 4000)])
def test_every_row_has_the_fate_that_the_full_parser_gives_it(monkeypatch, fields, blocks, lines):
    rng = random.Random(lines)
    for _ in range(blocks):
        block, found = b"".join(as_utf8((line_of(rng) for _ in range(lines)), "utf-8", "lines")), []
        for least in (0, 10**9):
            monkeypatch.setattr(json_lines, "_COMPILED_LINES", least)
            found.append(
                everything(next(read_rows(json_lines.find_cells(block, 7, None, None, fields.wanted), fields)))
            )
        assert found[0] == found[1], block[:2000]


@pytest.mark.parametrize("value", PLAIN + OTHER, ids=lambda value: ascii(value[:24]))
def test_plain_values_are_taken_as_the_standard_library_reads_them_and_others_declined(value):
    block = f'{{"a": 1, "a": {value}}}\n'.encode()
    [taken], cells = read_flat(block, line_offsets(block), ["a"])
    expected = [repr(json.loads(value))] if value in PLAIN else []
    assert (taken, [repr(group[0].as_py()) for _, group in cells["a"]]) == (value in PLAIN, expected)
