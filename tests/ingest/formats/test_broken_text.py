"""Text that is not UTF-8 costs its own row. As a discovered key it would stop a release."""

import pyarrow as pa
import pytest

import stream_dp

USERS = 600


def strings(*cells):
    return pa.array(cells * (USERS // len(cells)), pa.binary()).view(pa.string())


def as_lists(cells):
    return pa.ListArray.from_arrays(pa.array(range(len(cells) + 1), pa.int32()), cells)


# The two broken cells make a whole character when they are read end to end.
BROKEN = strings(b"a\xc3", b"\xa9b", "café".encode())


@pytest.mark.parametrize(
    ("column", "metric"),
    [
        (BROKEN, {"by": ["a"]}),
        (BROKEN.dictionary_encode(), {"by": ["a"]}),
        (BROKEN, {"by": ["lowered"]}),
        (as_lists(BROKEN), {"by": ["a"], "each": "a"}),
    ],
    ids=["plain", "dictionary", "derived", "each"],
)
def test_a_table_with_broken_keys_releases_its_other_keys(column, metric, tmp_path):
    spec = {
        "stream": {"name": "s", "user": "u", "time": "t"},
        "budget": {"epsilon": 8, "delta": 1e-6, "start": "2025-01-01", "period": "1d"},
        "metrics": {"m": {"window": "1d", "stats": ["users"], "discover": True, **metric}},
    } | ({"fields": {"lowered": "lower(a)"}} if metric["by"] == ["lowered"] else {})
    table = pa.table({"u": range(1, USERS + 1), "t": ["2025-01-01T01:00:00Z"] * USERS, "a": column})
    [release] = stream_dp.run(
        spec, table, start="2025-01-01", end="2025-01-02", state=tmp_path, ray="none", skip_bad_rows=True
    )
    assert release.to_dict()["keys"] == {metric["by"][0]: ["café"]}
