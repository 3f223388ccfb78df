"""Whether another process can use the ledger. A stand-in gets each action by pickle, as a shard on Ray does."""

import pickle
import shutil
import socket
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest

from stream_dp.store.keys import STORAGE_FAULT
from stream_dp.store.ledger import reach
from stream_dp.store.ledger.journal_files import sweep_journal_files
from stream_dp.store.ledger.lease import Lease
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from stream_dp.store.storage.backends import Folder
from stream_dp.store.storage.choice import StorageChoice
from tests.support.processes import RedisProcess


class Others:
    """Two processes, of which the second lives in the `surroundings`. `sent` is all that they were given."""

    def __init__(self, surroundings=nullcontext):
        self._surroundings, self.sent = surroundings, b""

    def __call__(self, action):
        self.sent += (packed := pickle.dumps(action))
        first = pickle.loads(packed)()
        with self._surroundings():
            return [first, pickle.loads(packed)()]


@contextmanager
def leased(url, storage=None):
    ledger = Ledger(Server(url), storage=StorageChoice(storage and str(storage)))
    ledger.create()
    lease = Lease(ledger, "s", "run")
    assert lease.take()
    try:
        yield ledger, lease.epoch
    finally:
        lease.leave()
        ledger.server.close()


def why(url, storage, others):
    with leased(url, storage) as (ledger, epoch):
        return reach.why_out_of_reach(ledger, "s", epoch, others)


def files_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def test_a_shared_storage_is_in_reach_and_keeps_nothing_of_the_trial(redis, tmp_path):
    assert why(redis.url, tmp_path / "storage", Others()) is None
    assert files_in(tmp_path / "storage") == ["mark"]


def test_without_a_storage_redis_is_enough(redis):
    assert why(redis.url, None, Others()) is None


def test_a_ledger_in_memory_is_sent_nowhere():
    assert "memory" in why(None, None, others := Others())
    assert not others.sent


def test_the_password_of_a_redis_on_loopback_goes_to_no_other_machine(tmp_path):
    elsewhere = Others(lambda: patch.object(Path, "readlink", lambda _: Path("net:[1]")))
    with RedisProcess(tmp_path, requirepass="sesame") as redis:
        url = redis.url.replace("//", "//:sesame@")
        with patch("socket.gethostname", side_effect=["a", "b", "a"]):
            assert "from this machine only" in why(url, None, elsewhere)
        assert why(url, None, here := Others()) is None
    assert (b"sesame" in elsewhere.sent, b"sesame" in here.sent) == (False, True)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        *((each, True) for each in ("/run/redis.sock", "localhost:1", "127.0.0.2:1", "::1:6379", "0.0.0.0:1")),
        *((each, True) for each in ("127.1:1", "::ffff:127.0.0.1:1", "alias:1", "unknown:1")),
        *((each, False) for each in ("redis:6379", "10.0.0.1:6379", "fd00::1:6379")),
    ],
)
def test_sockets_and_loopback_addresses_count_as_this_machines_alone(address, expected, monkeypatch):
    hosts, resolve = {"localhost": "127.0.0.1", "alias": "127.0.1.1", "redis": "10.0.0.2"}, socket.getaddrinfo
    # No name server is asked.
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, port: resolve(hosts.get(host, host), port, flags=socket.AI_NUMERICHOST)
    )
    assert reach.is_local_only(address) is expected


def test_another_redis_at_the_same_address_is_not_the_ledger(redis, tmp_path):
    connect = Server.__init__
    with RedisProcess(tmp_path / "other") as other:
        others = Others(lambda: patch.object(Server, "__init__", lambda self, *_: connect(self, other.url)))
        assert "wiped or replaced" in why(redis.url, None, others)
        assert not other.client.keys()


def test_a_nodes_own_copy_of_the_storage_is_not_the_storage(redis, tmp_path):
    with leased(redis.url, tmp_path / "storage") as (ledger, epoch):
        copy, point = shutil.copytree(tmp_path / "storage", tmp_path / "copy"), Folder.__init__
        others = Others(lambda: patch.object(Folder, "__init__", lambda self, _: point(self, copy)))
        assert "cannot read a new file" in reach.why_out_of_reach(ledger, "s", epoch, others)
    assert files_in(tmp_path / "storage") == files_in(copy) == ["mark"]


def test_a_node_that_cannot_write_is_out_of_reach_and_raises_no_alarm(redis, tmp_path):
    others = Others(lambda: patch.object(Folder, "write", side_effect=PermissionError(13, "Permission denied")))
    assert "cannot write" in why(redis.url, tmp_path / "storage", others)
    assert not redis.client.exists(STORAGE_FAULT)


def test_a_node_whose_files_this_process_does_not_get_is_out_of_reach(redis, tmp_path):
    others = Others(lambda: patch.object(Folder, "write"))
    assert "is missing" in why(redis.url, tmp_path / "storage", others)


def test_upkeep_deletes_the_files_of_a_trial_that_was_cut_short(redis, tmp_path):
    with patch.object(Folder, "delete"):
        why(redis.url, tmp_path / "storage", Others())
    assert len(files_in(tmp_path / "storage")) == 4
    with leased(redis.url) as (ledger, _):
        sweep_journal_files(ledger, ledger.storage(), "s")
    assert files_in(tmp_path / "storage") == ["mark"]


@pytest.mark.long
def test_a_node_with_another_s3_endpoint_is_not_told_the_bucket(redis, s3, _dead_end):
    assert why(redis.url, s3, Others()) is None
    others = Others(lambda: patch.dict("os.environ", AWS_ENDPOINT_URL=_dead_end))
    assert "AWS_ENDPOINT_URL" in why(redis.url, s3, others)
    assert s3.encode() not in others.sent
