import pytest

from stream_dp.engine.cluster.actors import Cluster
from stream_dp.engine.run import placement

GIB = 2**30


@pytest.mark.parametrize(
    ("name", "size", "asked", "expected"),
    [
        ("a.parquet", 50 * GIB, Cluster(shards=2), "none"),
        ("a.csv.gz", 50 * GIB, Cluster(shards=2), "none"),
        ("a.jsonl", GIB // 4, Cluster(shards=8), "none"),
        ("a.jsonl", 2 * GIB, Cluster(shards=2), "local"),
        ("2024.01.JSON.gz", GIB // 4, Cluster(shards=2), "local"),
        ("a.jsonl", 50 * GIB, Cluster(shards=1), "none"),
        ("a.jsonl", 50 * GIB, Cluster("none", 2), "none"),
        ("a.csv", 1, Cluster("local"), "local"),
        ("a.csv", 1, Cluster("head:6379"), "head:6379"),
    ],
)
def test_run_starts_ray_only_if_asked_or_for_much_that_python_parses(
    tmp_path, monkeypatch, name, size, asked, expected
):
    monkeypatch.setattr(placement, "is_running", lambda: False)
    with (tmp_path / name).open("wb") as sparse:
        sparse.truncate(size)
    assert placement.cluster_for(asked, [tmp_path / name]).ray == expected


def test_a_ray_that_the_caller_started_is_used(monkeypatch):
    monkeypatch.setattr(placement, "is_running", lambda: True)
    assert placement.cluster_for(Cluster(), []) == Cluster()
