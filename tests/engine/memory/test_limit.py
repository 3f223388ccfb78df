import os

import pytest

import stream_dp
from stream_dp.engine.cluster.actors import Cluster
from stream_dp.engine.limits import memory_size
from stream_dp.engine.memory import limit
from stream_dp.engine.memory.limit import MIB, MemoryLimit, machine_bytes, with_shards_that_fit
from stream_dp.engine.memory.room import Room
from tests.support.specs import make_spec


@pytest.mark.parametrize(("text", "size"), [("2GiB", 2**31), ("1.5 gb", 15 * 10**8), ("512MiB", 2**29), (10**9, 10**9)])
def test_a_size_has_the_usual_units(text, size):
    assert memory_size(text) == size


@pytest.mark.parametrize(
    ("size", "cause"),
    [
        ("lots", "not a size"),
        ("", "not a size"),
        ("-1GB", "not a size"),
        ("0", "at least 1"),
        ("2", r"at least \d+MiB"),
    ],
)
def test_a_size_that_cannot_be_kept_to_is_refused_with_the_cause(size, cause):
    rows = [{"user": "u", "time": "2024-01-01T01:00:00Z"}]
    with pytest.raises(stream_dp.UsageError, match=cause):
        stream_dp.run(make_spec(), rows, start="2024-01-01", end="2024-01-02", state="memory", memory=size)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "1000"}, 1000),
        ("0::/jobs/ours", {"jobs/memory.max": "2000", "jobs/ours/memory.max": "max", "other/memory.max": "5"}, 2000),
        ("5:cpu:/\n4:memory:/outside/the/container", {"memory/memory.limit_in_bytes": "3000"}, 3000),
        ("0::/", {"memory.max": "max"}, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")),
    ],
)
def test_the_default_follows_the_container(tmp_path, groups, files, expected):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine_bytes(tmp_path) == expected


def test_many_cores_with_little_memory_get_fewer_shards_unless_their_number_is_stated(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    sizes = [with_shards_that_fit(Cluster("none"), size * MIB).size for size in (100, 800, 4096)]
    assert sizes == [1, 2, 8]
    stated = with_shards_that_fit(Cluster("none", 8), 700 * MIB)
    with pytest.raises(stream_dp.UsageError, match="for 8 shards"):
        MemoryLimit.on(stated, 700 * MIB).check()


@pytest.mark.parametrize("ray", ["none", "local"])
def test_more_memory_never_leaves_much_less_for_data(monkeypatch, ray):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(Cluster, "is_local", True)
    most = 0
    for size in range(1024 * MIB, 12_000 * MIB, 16 * MIB):
        memory = MemoryLimit.on(with_shards_that_fit(Cluster(ray), size, 256 * MIB), size, 256 * MIB)
        most = max(most, memory.shards * memory.bytes_a_shard())
        assert memory.shards * memory.bytes_a_shard() > 0.75 * most
    assert memory.shards == 8


def test_a_small_machine_is_warned_and_not_refused(monkeypatch, caplog):
    monkeypatch.setattr(limit, "machine_bytes", lambda: 256 * MIB)
    memory = MemoryLimit.on(Cluster("none", 2), None)
    memory.check()
    assert memory.bytes_a_shard() > 0 and "too little" in caplog.text


def test_one_heavy_stream_leaves_room_for_the_others():
    room = Room(2000, served_streams=4)
    heavy, light = room.windows.claim(), room.windows.claim()
    heavy.size = room.free_for(heavy)
    assert (heavy.size, room.free_for(heavy), room.free_for(light)) == (750, 0, 250)
    del heavy
    assert room.free_for(light) == 750
