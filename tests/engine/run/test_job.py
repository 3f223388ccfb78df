"""`run` on real Ray."""

import json
import os
import signal
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray as ray_module

from stream_dp import InputError, ServiceError
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run.job import Checks, Job
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.sources.inputs import file_pieces, table_pieces
from stream_dp.spec.times import parse_instant
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.support.specs import NoNoise, make_spec

pytestmark = pytest.mark.usefixtures("ray")

START, END = parse_instant("2024-01-01"), parse_instant("2024-01-04")
SCALAR = {"by": ["k"], "value": "v", "range": [0, 9], "max_keys": 2, "buckets": 3}
SPEC = make_spec(
    {
        "listed": SCALAR | {"keys": {"k": list(range(5))}, "stats": ["count", "users", "variance", "histogram"]},
        "found": SCALAR | {"discover": True, "window": "3d", "stats": ["sum", "median"]},
        "vector": {"value": "w", "dimensions": 3, "max_norm": 1, "stats": ["mean"], "noise": "laplace"},
    }
)


def events(rows=20_000):
    random = np.random.default_rng(1)
    return pa.table(
        {
            "user": random.integers(5000, size=rows),
            "time": random.integers(START, END, size=rows),
            "k": random.integers(6, size=rows),
            "v": random.uniform(-1, 10, size=rows),
            "w": list(random.normal(size=(rows, 3))),
        }
    )


def test_order_pieces_and_the_number_of_shards_change_nothing(tmp_path):
    def released(pieces, cluster):
        job = Job(SPEC, Ledger(Server(None)), START, END, NoNoise())
        return [json.loads(document) for document in job.run(pieces, cluster, Checks())]

    table = events()
    pq.write_table(table.take(np.arange(len(table))[::-1]), tmp_path / "a.parquet", row_group_size=3000)
    expected = released(table_pieces(table, fields_of(SPEC).wanted), Cluster(NO_RAY, 1))
    assert len(expected) == 7
    assert next(each for each in expected if each["metric"] == "found")["keys"] == {"k": list("012345")}
    assert released(file_pieces(tmp_path / "a.parquet", fields_of(SPEC).wanted), Cluster(shards=3)) == expected


def test_an_error_in_a_shard_comes_back_as_itself(ledger, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(events(), path)
    pieces = list(file_pieces(path, fields_of(SPEC).wanted))
    path.write_bytes(b"gone")
    with pytest.raises(InputError, match=r"a\.parquet"):
        list(Job(SPEC, ledger, START, END).run(pieces, Cluster(shards=1), Checks()))


def test_a_run_that_loses_an_actor_stops_and_spends_nothing(ledger, redis):
    def kill_a_shard(_size):
        alive = [actor for actor in ray_module._private.state.actors().values() if actor["State"] == "ALIVE"]
        os.kill(alive[0]["Pid"], signal.SIGKILL)

    job = Job(SPEC, ledger, START, END)
    with pytest.raises(ServiceError, match="a shard was lost"):
        list(
            job.run(
                table_pieces(events(), fields_of(SPEC).wanted), Cluster(shards=1), Checks(), nullcontext(kill_a_shard)
            )
        )
    assert redis.client.dbsize() == 0
