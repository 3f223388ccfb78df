"""Redis servers that are not as we would set them up: old, replicas, or managed."""

import pickle
import socket

import pytest
from redis import Redis

from stream_dp.cli import options
from stream_dp.errors import LedgerError, ServiceError, UnavailableError
from stream_dp.store.location import Location
from stream_dp.store.redis.connection import Server
from tests.support.ledgers import Term, everything
from tests.support.processes import RedisProcess, stream_dp
from tests.support.services import Site, events
from tests.support.specs import make_spec, write_spec


@pytest.mark.parametrize("version", ["5.0.14", "6.0.16"])
def test_an_old_redis_is_refused_before_anything_is_written(redis, monkeypatch, version):
    monkeypatch.setattr(Redis, "info", lambda *_: {"redis_version": version})
    refusal = pytest.raises(ServiceError, match=f"version {version}.*6.2 or later.*conda-forge")
    with refusal, Location(redis=redis.url, new_budget=True).open():
        pass
    assert everything(redis.client) == {}


@pytest.mark.parametrize("version", ["6.2.0", "6.10.1", "10.0.0"])
def test_a_later_version_is_accepted(redis, monkeypatch, version):
    monkeypatch.setattr(Redis, "info", lambda *_: {"redis_version": version})
    with Location(redis=redis.url, new_budget=True).open() as ledger:
        assert Term(ledger, make_spec()).release(0)["status"] == "published"


@pytest.mark.parametrize("serves_stale_data", ["no", "yes"], ids=["MASTERDOWN", "READONLY"])
def test_a_redis_that_is_a_replica_for_a_while_is_waited_for(redis, serves_stale_data):
    site = Site(redis)
    with site.serve() as served, socket.socket() as absent_master:
        absent_master.bind(("127.0.0.1", 0))
        served.send(events(5, at=5))
        served.reach("leading")
        redis.client.config_set("replica-serve-stale-data", serves_stale_data)
        redis.client.replicaof(*absent_master.getsockname())
        with pytest.raises(UnavailableError):
            served.send(events(1, at=5))
        site.seconds = 10
        served.service.check(0.5)
        redis.client.replicaof("no", "one")
        assert served.counts(1) == [5]


def test_a_redis_without_config_is_used_only_on_the_users_word_and_with_a_warning(tmp_path):
    spec = write_spec(tmp_path / "spec.toml", budget={"start": None})
    (tmp_path / "data").mkdir()
    with RedisProcess(tmp_path / "data") as redis:
        redis.client.execute_command("ACL", "SETUSER", "default", "-config")
        command = "serve", spec, "--redis", redis.url, "--new-budget", "--register-only"
        refused, accepted = stream_dp(*command), stream_dp(*command, "--assume-durable")
        assert (refused.returncode, "--assume-durable" in refused.stderr) == (1, True)
        assert (accepted.returncode, "voids the guarantee" in accepted.stderr) == (0, True)
        assert redis.client.exists("stream-dp:budget:s")
        pickle.loads(pickle.dumps(Server(redis.url, assume_durable=True))).check_durable()


@pytest.mark.parametrize(
    ("setting", "value", "hidden"), [("appendfsync", "everysec", False), ("maxmemory-policy", "volatile-lru", True)]
)
def test_what_a_server_is_seen_to_do_is_not_assumed_away(redis, setting, value, hidden):
    redis.client.config_set(setting, value)
    if hidden:
        redis.client.execute_command("ACL", "SETUSER", "default", "-config")
    with pytest.raises(LedgerError, match=f"{setting} {value}"):
        Server(redis.url, assume_durable=True).check_durable()


@pytest.mark.parametrize("user", ["", "default@"])
def test_a_password_can_come_from_a_file(tmp_path, monkeypatch, user):
    password = "p%41@s/s:?#"
    (tmp_path / "password").write_text(password + "\n")
    monkeypatch.setenv("STREAM_DP_REDIS_PASSWORD_FILE", str(tmp_path / "password"))
    with (
        RedisProcess(tmp_path, requirepass=password) as redis,
        options.location(None, f"redis://{user}127.0.0.1:{redis.port}").open() as ledger,
    ):
        assert ledger.id is None
