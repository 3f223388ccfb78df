from datetime import UTC, date, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stream_dp
from tests.support.specs import document

COLUMNS = {
    "user": [1, 2, 2, 3],
    "time": [datetime(2024, 1, 1, 9, tzinfo=UTC)] * 4,
    "start": ["eu", "eu", "us", "us"],
    "v": [1.0, 3.0, 8.0, None],
}
METRIC = {"by": ["start"], "keys": {"start": ["eu", "us"]}, "value": "v", "range": [0, 10], "max_keys": 2}
TRIAL = {"start": date(2024, 1, 1), "end": "2024-01-02", "state": "memory", "ray": "none"}


@pytest.mark.parametrize("table", [pa.table, pd.DataFrame, pl.DataFrame, lambda c: pa.table(c).to_pylist()])
def test_any_table_gives_a_release_that_converts_to_arrow(table):
    spec = document(**METRIC, stats=["count", "mean"], budget={"epsilon": 1e9})
    [release] = stream_dp.run(spec, table(COLUMNS), **TRIAL)
    found = release.to_arrow()
    assert found.column_names[:6] == ["start", "end", "key_start", "count", "count_low", "count_high"]
    assert found["start"].to_pylist() == [datetime(2024, 1, 1, tzinfo=UTC)] * 2
    assert found["count"].to_pylist() == pytest.approx([2, 1], abs=0.01)
    assert found["mean"].to_pylist() == pytest.approx([2, 8], abs=0.01)
    assert stream_dp.Release.from_json(release.to_json()) == release


def test_a_withheld_release_is_returned_and_has_no_rows():
    spec = document(budget={"epsilon": 1, "delta": 0}, epsilon=1)
    last = stream_dp.run(spec, pa.table(COLUMNS), **TRIAL | {"end": "2024-01-03"})[-1]
    assert (last.status, last.stats, last.to_arrow().num_rows) == ("withheld", {}, 0)


def test_each_kind_of_fault_has_its_own_class(tmp_path):
    with pytest.raises(stream_dp.SpecError):
        stream_dp.run(document(max_keys=0), pa.table(COLUMNS), **TRIAL)
    with pytest.raises(stream_dp.InputError, match="user"):
        stream_dp.run(document(), pa.table({"time": [1]}), **TRIAL)
    with pytest.raises(stream_dp.UsageError, match="--shards"):
        stream_dp.run(document(), pa.table(COLUMNS), shards=0, **TRIAL)
    stream_dp.run(document(), pa.table(COLUMNS), **TRIAL | {"state": tmp_path})
    with pytest.raises(stream_dp.DefinitionChangedError):
        stream_dp.run(document(max_keys=2), pa.table(COLUMNS), **TRIAL | {"state": tmp_path})


def test_every_public_name_can_be_imported():
    assert [name for name in stream_dp.__all__ if not callable(getattr(stream_dp, name))] == []
