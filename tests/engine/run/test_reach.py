"""`run` on a Ray that it did not start: what passes through the coordinator, and what the shards do themselves."""

import json
import os
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_dp.engine.cluster import actors
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run import job, reach
from stream_dp.engine.run.input_files import InputFiles, Work
from stream_dp.engine.run.job import Checks, Job
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.streams import STANDARD_INPUT
from stream_dp.spec.times import DAY, parse_instant
from stream_dp.store.ledger.journal_records import Records
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from stream_dp.store.storage.choice import StorageChoice
from tests.support.specs import NoNoise, make_spec

START = parse_instant("2024-01-01")
SPEC = make_spec({"once": {"max_windows": 1}, "growth": {"stats": ["users"], "entry": {}, "by": ["entry.status"]}})
# As a piece holds them, if it carries its rows.
FIRST_USERS = np.arange(50).tobytes()
# Users 0 to 99 come on the first day, and 60 to 199 on the second.
EXPECTED = [{"once": [100], "growth": [100, 0, 0]}, {"once": [100], "growth": [100, 40, 0]}]


@pytest.fixture
def events(tmp_path):
    times = np.repeat([START, START + DAY], [100, 140])
    pq.write_table(pa.table({"user": [*range(100), *range(60, 200)], "time": times}), tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.fixture
def done_here(monkeypatch):
    """Whether this process has had to `stage` or `read` a record itself."""
    done = set()

    def note(owner, name):
        original = getattr(owner, name)

        def noting(*args, **kwargs):
            done.add(name)
            return original(*args, **kwargs)

        noting.__name__ = name
        monkeypatch.setattr(owner, name, noting)

    note(Records, "stage")
    note(Records, "read")
    return done


@pytest.fixture
def pieces_sent(monkeypatch):
    """Each piece or whole file that a shard on Ray was given, pickled."""
    sent, call = [], actors._RayActor.call

    def noting(self, method, *args, **kwargs):
        sent.extend(pickle.dumps(each) for each in args if isinstance(each, Work))
        return call(self, method, *args, **kwargs)

    monkeypatch.setattr(actors._RayActor, "call", noting)
    return sent


def released(ledger, path, day, cluster, spec=SPEC):
    one = Job(spec, ledger, START + day * DAY, START + (day + 1) * DAY, NoNoise())
    documents = map(json.loads, one.run(InputFiles([path], one.wanted, cluster.is_local, False), cluster, Checks()))
    return {each["metric"]: next(iter(each["stats"].values()))["value"] for each in documents}


@pytest.fixture
def stored(redis, tmp_path):
    return Ledger(Server(redis.url), storage=StorageChoice(str(tmp_path / "storage")))


def test_shards_that_reach_them_read_the_input_and_keep_their_records_themselves(
    ray, stored, events, done_here, pieces_sent
):
    assert [released(stored, events, day, Cluster(shards=2)) for day in (0, 1)] == EXPECTED
    assert not done_here
    assert [FIRST_USERS in piece for piece in pieces_sent] == [False, False]


def test_shards_that_reach_neither_get_rows_and_records_through_the_coordinator(
    ray, stored, events, done_here, pieces_sent, monkeypatch, caplog
):
    first = released(stored, events, 0, Cluster(NO_RAY, 1))
    done_here.clear()
    monkeypatch.setattr(reach, "why_out_of_reach", lambda *_: "a wall")
    monkeypatch.setattr(job, "on_each", lambda _: lambda action: [None])
    with caplog.at_level("INFO", "stream_dp"):
        assert [first, released(stored, events, 1, Cluster(shards=1))] == EXPECTED
    assert done_here == {"stage", "read"}
    assert [FIRST_USERS in piece for piece in pieces_sent] == [True]
    assert "cannot store them: a wall" in caplog.text


def test_shards_that_keep_no_records_are_not_handed_the_ledger(stored):
    assert not reach.shards_reach_ledger(None, Cluster("head:6379"), False, stored, make_spec(), 1)


def shared(paths, meanwhile=lambda: None):
    def on_each_shard(action):
        first = action()
        meanwhile()
        return [first, action()]

    files = InputFiles(paths, fields_of(SPEC).wanted, is_local=False, required=False)
    return files.may_be_shared and FIRST_USERS not in pickle.dumps(next(files.work_for(on_each_shard, 8)))


def test_files_are_shared_only_if_every_shard_sees_the_same(events, tmp_path):
    def alter():
        before = events.stat()
        events.write_bytes(events.read_bytes()[::-1])
        os.utime(events, ns=(before.st_atime_ns, before.st_mtime_ns))

    other = shutil.copy(events, tmp_path / "b.parquet")
    assert shared([events, other])
    assert not shared([other, events], alter)
    assert not shared([other], lambda: os.utime(other, (0, 0)))
    assert not shared([other, events], events.unlink)


def test_input_that_cannot_be_read_twice_is_never_shared(events, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.chdir(tmp_path)
    shutil.copy(events, "-")
    assert not shared([events, tmp_path / "pipe"])
    assert not shared([events, STANDARD_INPUT])
