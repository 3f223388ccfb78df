import json
import math
import random

import duckdb
import pyarrow as pa
import pytest

from stream_dp.ingest.sources.inputs import body_pieces, file_pieces, table_pieces
from stream_dp.spec.expressions.sql import parse
from stream_dp.spec.expressions.tree import FIELD, Node
from tests.ingest.expressions.evaluating import REJECTED, fields_for, results
from tests.ingest.expressions.generating import awkward_table, expression
from tests.ingest.reading import sent

ZONE = "Europe/Berlin"
ODD_CELLS = [
    *(1e308, -1e308, 5e-324, 10**400, 2**63, 0, -0.0, math.nan, math.inf, True, None, [], [1], {"n": {}}),
    *("", " ", "abc", "a" * 16_000, "é" * 10**5, "\0", "\ud800", "İßﬃ", "9999-12-31", "1677-09-22", "1e999", "{"),
]


def cases(seed, count):
    """Text is bracketed, since a key is trimmed, composed, and null if it is empty."""
    rng = random.Random(seed)
    for _ in range(count):
        kind = rng.choice("NSB")
        text = expression(rng, kind, rng.randint(1, 4))
        yield (
            (f"'[' || replace({text}, '\u0301', '^') || ']'", "key")
            if kind == "S"
            else (f"{text} and true" if kind == "B" else text, "value")
        )


@pytest.mark.parametrize("seed", range(3))
def test_random_expressions_agree_with_duckdb(seed):
    table = awkward_table(random.Random(seed), 80)
    coded = pa.table(
        {name: table[name].dictionary_encode() if name in "sr" else table[name] for name in table.column_names}
    )
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        database.from_arrow(table).create("events")
        database.execute(f"set timezone = '{ZONE}'")
        for text, use in cases(seed, 150):
            query = f"select {text if use == 'key' else f'cast({text} as double)'} from events"
            expected = [value for (value,) in database.execute(query).fetchall()]
            fields = fields_for(text, use, timezone=ZONE)
            for data in (table, coded):
                assert results(fields, table_pieces(data, fields.wanted), len(table)) == expected, text


@pytest.mark.parametrize(
    "text",
    ["s is null", "coalesce(s, 'none')", "s != 'a'", "length(s)", "s like '17.%'", "cast(w as bigint) % 2", "s || '!'"],
)
def test_in_csv_empty_cells_and_the_stated_words_are_null_as_in_duckdb(text, tmp_path):
    cells = ["a", "", "17.0", " a", "NA", "N/A", "None", "\\N", "NULL", "null", "NaN", "nan", "NaT", "<NA>", "#N/A"]
    lines = (f"u,{cell},{1234567890123456780 + row}\n" for row, cell in enumerate(cells))
    (path := tmp_path / "events.csv").write_text("user,s,w\n" + "".join(lines))
    text = f"'[' || cast({text} as varchar) || ']'"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        query = f"select {text} from read_csv(?, all_varchar = true, nullstr = ?)"
        expected = [value for (value,) in database.execute(query, [str(path), ["", *cells[7:]]]).fetchall()]
    fields = fields_for(text)
    assert results(fields, file_pieces(path, fields.wanted), len(cells) + 1)[1:] == expected
    assert [key for _, key in sent(path, fields).rows] == expected


def test_the_pinned_text_of_an_expression_means_the_same():
    def tree(text):
        return parse(text, lambda name: Node(FIELD, value=name))

    for text, _ in cases(3, 200):
        assert tree(str(tree(text))) == tree(text), text


def as_ndjson(fields, records):
    body = "".join(json.dumps(record, default=str) + "\n" for record in records).encode()
    return results(fields, body_pieces(body, "application/x-ndjson", None, fields.wanted, limit=2**26), len(records))


def as_records(fields, records):
    return results(fields, table_pieces(records, fields.wanted), len(records))


@pytest.mark.parametrize("read", [as_records, as_ndjson])
def test_no_row_however_odd_changes_another_and_neither_does_order_or_batching(read):
    rng = random.Random(4)
    clean, rejected = awkward_table(rng, 70).to_pylist(), 0
    for text, use in cases(5, 100):
        fields = fields_for(text, use, timezone=ZONE)
        odd = [
            row | {name: rng.choice(ODD_CELLS) for name in rng.sample([*"nmsrtvbijwh", "deep"], 3)} for row in clean[:6]
        ]
        apart = [*read(fields, clean), *(read(fields, [row])[0] for row in odd)]
        order = rng.sample(range(len(apart)), len(apart))
        assert read(fields, [[*clean, *odd][row] for row in order]) == [apart[row] for row in order], text
        assert read(fields, clean[:3]) == apart[:3], text
        rejected += apart[len(clean) :].count(REJECTED)
    assert 50 < rejected < 550
