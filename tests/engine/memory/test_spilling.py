"""However little memory there is, the releases are the same."""

import errno
import json
import os
import pickle
import stat
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from stream_dp import InputError, ServiceError
from stream_dp.engine.memory.copies import Copy
from stream_dp.engine.memory.spill_file import SpillFile
from stream_dp.reports.verification import verify_budget
from stream_dp.store.ledger.ledger import Ledger
from tests.support.dumps import dump, restore
from tests.support.ledgers import everything, stored_releases
from tests.support.over_time import run_exactly
from tests.support.services import START
from tests.support.specs import UNSTATED, make_spec

WINDOWS, SECONDS = 6, 10
LISTED = {"by": ["k"], "keys": {"k": ["k0", "k1", "k2"]}}
FOUND = {"by": ["k", "kind"], "discover": True}
MEAN = {"value": "x", "range": [0, 9], "stats": ["count", "mean"]}
FUNNEL = {"steps": ["kind = 'a'", "kind = 'b'"], "stats": ["funnel"]}
# Bounds cut in each, so that a user who was split, or whose spend was lost, would change the sums.
METRICS = {
    "fixed": LISTED | MEAN | {"max_keys": 2, "max_events": 2},
    "automatic": LISTED | MEAN | UNSTATED | {"totals": [[]]},
    "discovered": FOUND | {"totals": [["kind"]], "remember": True},
    "discovered_automatic": FOUND | UNSTATED | {"value": "x", "range": [0, 9], "stats": ["count", "p50"]},
    "elements": {"each": "tags", "by": ["tags"], "discover": True, "totals": [[]], "max_keys": 2},
    "largest": LISTED | MEAN | {"per_user": "max", "max_events": None},
    "allowance": LISTED | {"max_windows": 2},
    "running": FOUND | {"cumulative": True, "max_events": 3},
    "rolling": FOUND | MEAN | {"window": "30s", "every": "10s"},
    "rolling_largest": LISTED | MEAN | UNSTATED | {"window": "30s", "every": "10s", "per_user": "max"},
    "funnel": FUNNEL | LISTED | UNSTATED,
    "rolling_funnel": FUNNEL | UNSTATED | {"window": "20s", "every": "10s", "by": ["k"], "discover": True},
    "retention": UNSTATED | {"by": ["entry.age", "entry.k"], "discover": True, "entry": {"ages": 3}},
    "growth": UNSTATED | {"by": ["entry.status"], "entry": {"forget_after": "17s"}, "stats": ["users"]},
}


def spec_of(*names):
    metrics = {name: {"window": "10s"} | METRICS[name] for name in names}
    return make_spec(metrics, {"grace": "0s"}, {"epsilon": 40, "period": f"{WINDOWS * SECONDS}s"})


@pytest.fixture(scope="module")
def events():
    """In no order of time. Ever more users are about, so that their state outgrows its room between two commits."""
    random, rows = np.random.default_rng(0), 12_000
    seconds = random.integers(WINDOWS * SECONDS, size=rows)
    columns = {
        "user": (random.random(rows) ** 2 * (100 + seconds**2)).astype(int),
        "time": START + seconds,
        "kind": random.choice(["a", "b"], rows),
        "k": [f"k{key}" for key in (random.random(rows) ** 3 * 40).astype(int)],
        "x": random.integers(9, size=rows),
        "tags": pa.array([[], ["t"], ["t", "u"]]).take(random.integers(3, size=rows)),
    }
    return pa.table(columns)


def figures(ledger):
    wanted = ("metric", "window", "status", "keys", "stats", "totals", "bounds", "kept", "threshold")
    releases = [{name: release.get(name) for name in wanted} for release in stored_releases(Ledger(ledger.server))]
    assert {release["status"] for release in releases} == {"published"}
    return sorted(releases, key=lambda release: json.dumps([release["metric"], release["window"]]))


def run(spec, ledger, events, first, stop, shards=2):
    """Each batch is a piece of its own."""
    batches = pa.RecordBatchReader.from_batches(events.schema, events.to_batches(1500))
    return run_exactly(spec, Ledger(ledger.server), batches, START + first * SECONDS, START + stop * SECONDS, shards)


@pytest.mark.parametrize("name", METRICS)
def test_run_gives_the_same_releases_from_disk_also_over_several_calls(ledger, redis, events, squeeze, name):
    spec = spec_of(name)
    # Both runs go on from one ledger, so that users and keys have the same hashes.
    run(spec, ledger, events, 0, 1 + ("every" in METRICS[name]) * 2)
    begun = dump(redis.client)
    run(spec, ledger, events, 0, WINDOWS)
    expected = figures(ledger)
    assert len(expected) == WINDOWS and not squeeze.spilled
    redis.client.flushall()
    restore(redis.client, begun)

    squeeze(50_000)
    run(spec, ledger, events, 0, 4)
    run(spec, ledger, events, 0, WINDOWS, shards=3)
    assert figures(ledger) == expected
    assert "Snapshot" in squeeze.kinds
    assert verify_budget(ledger, "s")["problems"] == []


CARRYING = ("automatic", "allowance", "running", "retention", "growth")


def test_state_that_is_divided_between_two_commits_is_recorded_whole(ledger, redis, events, squeeze, monkeypatch):
    spec = spec_of(*CARRYING)
    run(spec, ledger, events, 0, 1)
    begun = dump(redis.client)
    run(spec, ledger, events, 0, WINDOWS)
    expected = figures(ledger)
    redis.client.flushall()
    restore(redis.client, begun)

    unrecorded, record = [], Copy.record
    monkeypatch.setattr(
        Copy, "record", lambda copy, *args: unrecorded.append(any(copy._unrecorded.values())) or record(copy, *args)
    )
    squeeze(150_000)
    run(spec, ledger, events, 0, 5)
    assert any(unrecorded) and "dict" in squeeze.kinds
    squeeze(2**30)
    run(spec, ledger, events, 0, WINDOWS)
    assert figures(ledger) == expected


@pytest.mark.parametrize("disk", ["has room", "is full"])
def test_serve_gives_the_same_releases_with_its_state_and_its_keys_on_disk(
    site, ledger, events, squeeze, monkeypatch, disk
):
    spec, rows = spec_of(*CARRYING, "discovered"), events.to_pylist()
    with site.serve(spec, ingest_only=True) as served:
        served.send(rows)
    begun, site.seconds = dump(site.redis.client), WINDOWS * SECONDS
    with site.serve(spec) as served:
        served.releases(WINDOWS * len(spec.metrics))
    expected = figures(ledger)
    site.redis.client.flushall()
    restore(site.redis.client, begun)

    squeeze(30_000)
    if disk == "is full":
        monkeypatch.setattr(pickle, "dump", fill_the_disk)
    with site.serve(spec) as served:
        served.releases(WINDOWS * len(spec.metrics))
    assert figures(ledger) == expected
    assert squeeze.kinds >= {"dict", "Totals"} if disk == "has room" else not squeeze.kinds


def fill_the_disk(value, writer, protocol):
    writer.write(b"part of it")
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_full_disk_stops_a_run_with_its_cause_and_spends_nothing(ledger, redis, events, squeeze, monkeypatch):
    before = everything(redis.client)
    squeeze(50_000)
    monkeypatch.setattr(pickle, "dump", fill_the_disk)
    with pytest.raises(ServiceError, match=rf"{squeeze.folder} \(No space left on device\).*Nothing was spent.*TMPDIR"):
        run(spec_of("automatic"), ledger, events, 0, WINDOWS)
    assert everything(redis.client) == before


def test_a_disk_that_fills_while_releasing_charges_no_unreleased_window_and_the_next_run_goes_on(
    ledger, events, squeeze, monkeypatch
):
    spec, write = spec_of("automatic"), pickle.dump
    run(spec, ledger, events, 0, 2)
    before = verify_budget(ledger, "s")
    squeeze(50_000)
    with monkeypatch.context() as full, pytest.raises(ServiceError, match="No space left"):
        full.setattr(
            pickle, "dump", lambda value, *a, **k: (fill_the_disk if type(value) is dict else write)(value, *a, **k)
        )
        run(spec, ledger, events, 0, WINDOWS)
    assert verify_budget(ledger, "s") == before
    assert len(run(spec, ledger, events, 0, WINDOWS)) == WINDOWS


def test_keys_that_could_not_be_released_are_refused_before_anything_is_spent(ledger, redis, squeeze):
    def with_keys(count):
        keys = [f"{row % count:0100}" for row in range(40_000)]
        return pa.table({"user": np.arange(40_000), "time": np.full(40_000, START), "k": keys, "kind": ["a"] * 40_000})

    before = everything(redis.client)
    squeeze(2_000_000, for_keys=0.75)
    with pytest.raises(InputError, match=r"distinct keys of a window of discovered take about \d+ MiB.*--memory"):
        run(spec_of("discovered"), ledger, with_keys(40_000), 0, 1)
    assert everything(redis.client) == before
    squeeze.spilled.clear()
    # A key that is in every piece on disk counts once.
    [release] = run(spec_of("discovered"), ledger, with_keys(1000), 0, 1)
    assert squeeze.spilled and release.stats["count"]["value"] == [40] * 1000


def test_the_buckets_of_discovered_keys_count_with_their_text(ledger, squeeze):
    table = pa.table({"user": np.arange(10_000), "time": [START] * 10_000, "k": np.arange(10_000), "x": [1] * 10_000})
    metric = {"window": "10s", "by": ["k"], "discover": True, "value": "x", "range": [0, 9], "stats": ["p50"]}
    squeeze(1_500_000, for_keys=0.75)
    with pytest.raises(InputError, match="distinct keys"):
        run(make_spec({"m": metric | {"buckets": 200}}, budget={"period": "60s"}), ledger, table, 0, 1)


def test_one_user_with_endless_keys_does_not_stop_a_run(ledger, squeeze):
    users, keys = [0] * 40_000 + list(range(1, 101)), [f"{row:0100}" for row in range(40_000)] + ["common"] * 100
    table = pa.table({"user": users, "time": [START] * len(users), "k": keys, "kind": ["a"] * len(users)})
    squeeze(2_000_000, for_keys=0.75)
    [release] = run(spec_of("discovered"), ledger, table, 0, 1)
    assert (release.keys["k"], release.stats["count"]["value"]) == (["common"], [100])


linux = pytest.mark.skipif(sys.platform != "linux", reason="looks at open files through /proc")


@linux
def test_a_spill_file_is_its_owners_alone_has_no_name_and_goes_with_its_last_value(squeeze):
    kept = SpillFile().put(np.arange(5))
    [file] = squeeze.open_files()
    assert (stat.S_IMODE(file.stat().st_mode), file.stat().st_nlink, list(squeeze.folder.iterdir())) == (0o600, 0, [])
    assert kept.get().tolist() == [0, 1, 2, 3, 4]
    del kept
    assert not squeeze.open_files()


@linux
def test_no_file_outlasts_a_run_in_a_program_that_goes_on(ledger, events, squeeze):
    squeeze(50_000)
    run(spec_of("automatic", "retention"), ledger, events, 0, 3)
    assert squeeze.spilled and not squeeze.open_files()


@linux
def test_a_process_that_is_killed_leaves_no_file(squeeze):
    program = "from stream_dp.engine.memory.spill_file import *; kept = SpillFile().put('exact'); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(squeeze.open_files(process.pid)) == 1
        process.kill()
    assert list(squeeze.folder.iterdir()) == []
