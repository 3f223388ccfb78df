"""The columns that a destination gains: for caveats, and after amendments."""

import shutil
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from stream_dp.export.destinations import Destination, open_target
from stream_dp.export.rows import rows_of
from stream_dp.export.target import Item, Position
from tests.analysis.caveated import caveated
from tests.support.exports import exported, is_sql, query
from tests.support.series import column, release


def export(destination, *releases):
    with closing(open_target(Destination(destination, "s"))) as target:
        target.position()
        target.write([Item(Position.of(each), each) for each in releases])


def summed(sequence, value, **fields):
    return release(sequence, {"sum": column([value])}, sequence=sequence, revision=sequence, **fields)


@pytest.mark.parametrize("destination", ["folder", "sqlite", "postgres"], indirect=True)
def test_a_table_from_before_caveats_goes_on_and_gains_them(destination):
    export(destination, caveated())
    if is_sql(destination):
        query(destination, "ALTER TABLE s_m DROP COLUMN caveats")
    else:
        [path] = Path(destination).rglob("*.parquet")
        pq.write_table(rows_of(caveated()).drop_columns("caveats"), path)
    export(destination, caveated("cut", "interrupted", day=1, kept=0.5), caveated(day=2))
    rows = exported(destination, "m")[::2]
    assert [(row["caveats"], row["count_kept"]) for row in rows] == [
        (None, 0.99),
        ("cut interrupted", 0.5),
        (None, 0.99),
    ]
    assert [rows[1][name] for name in ("count_high", "sum_low", "histogram_high")] == [None, None, [None, None]]


@pytest.mark.parametrize("destination", ["folder", "sqlite", "postgres"], indirect=True)
def test_the_rows_of_a_trial_say_so(destination):
    export(destination, caveated(trial=True))
    export(destination, caveated(day=1, trial=True))
    assert [row["trial"] for row in exported(destination, "m")] == [True] * 4


@pytest.mark.parametrize("is_noted", [True, False])
def test_a_name_keeps_its_kind_in_a_folder_even_after_a_revision_without_it(tmp_path, is_noted):
    counted = release(2, {"count": column([1])}, sequence=2, revision=2)
    export(str(tmp_path), summed(1, 7), counted)
    first, second = sorted(tmp_path.rglob("*.parquet"))
    if is_noted:
        shutil.move(first, tmp_path / "moved.parquet")
    else:
        for path in (first, second):
            pq.write_table(pq.read_table(path).replace_schema_metadata(), path)
    export(str(tmp_path), summed(3, [1, 2], dimensions=2), summed(4, 8))
    files = f"read_parquet('{tmp_path}/**/*.parquet', union_by_name = true)"
    with duckdb.connect() as database:
        found = database.sql(f"SELECT sum, sum_list FROM {files} ORDER BY sequence").fetchall()
    assert found == [(7, None), (None, None), (None, [1, 2]), (8, None)]
