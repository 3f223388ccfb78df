"""Nothing is published from a ledger that may have forgotten a charge."""

import shutil
import socket

import pytest

from stream_dp.errors import LedgerError, UnavailableError, UsageError
from stream_dp.store.location import Location
from tests.support.ledgers import WHOLE, Term, everything, spent, stored_releases
from tests.support.processes import RedisProcess, wait_for
from tests.support.specs import make_spec


def test_nothing_is_published_while_redis_is_away_and_nothing_is_forgotten(ledger, redis):
    term = Term(ledger, make_spec())
    first = term.release(0)
    redis.kill()
    with pytest.raises(UnavailableError):
        term.release(1)
    redis.start()
    assert (stored_releases(ledger), spent(redis.client)) == ([first], WHOLE // 10)
    assert term.release(1)["sequence"] == 2


def test_a_wiped_ledger_publishes_nothing(ledger, redis):
    term = Term(ledger, make_spec())
    redis.client.flushall()
    with pytest.raises(LedgerError, match="wiped"):
        term.release(0)
    assert everything(redis.client) == {}


def test_a_ledger_that_was_wiped_and_started_again_is_not_the_same_ledger(ledger, redis):
    term = Term(ledger, make_spec())
    redis.client.flushall()
    with Location(redis=redis.url, new_budget=True).open() as other:
        Term(other, make_spec()).release(0)
    with pytest.raises(LedgerError, match="wiped or replaced"):
        term.release(1)


def test_ones_own_redis_needs_leave_to_create_a_budget(redis):
    with Location(redis=redis.url).open() as ledger, pytest.raises(UsageError, match="--new-budget"):
        Term(ledger, make_spec())
    assert everything(redis.client) == {}


def test_a_restored_backup_is_noticed_by_a_running_process_and_by_the_next(redis, tmp_path):
    with Location(redis=redis.url, new_budget=True).open() as ledger:
        term = Term(ledger, make_spec())
        term.release(0)
        shutil.copytree(redis.folder, tmp_path / "backup")
        term.release(1)
        redis.kill()
        shutil.copytree(tmp_path / "backup", redis.folder, dirs_exist_ok=True)
        redis.start()
        with pytest.raises(LedgerError, match="older than when it was last seen"):
            term.release(1)
    with pytest.raises(LedgerError, match="older than when it was last seen"), Location(redis=redis.url).open():
        pass
    assert spent(redis.client) == WHOLE // 10


@pytest.mark.parametrize("key", ["budget:s", "budget:s:period:0", "stream:s:by-window:m", "stream:s:releases"])
@pytest.mark.parametrize("window", [0, 1])
def test_a_ledger_that_has_lost_one_key_charges_nothing_more(ledger, redis, key, window):
    term = Term(ledger, make_spec())
    first = term.release(0)
    assert redis.client.delete(f"stream-dp:{key}")
    before = everything(redis.client)
    if window == 0 and key.startswith("budget"):
        assert term.release(0) == first
    else:
        with pytest.raises(LedgerError, match=r"lost|missing"):
            term.release(window)
    assert everything(redis.client) == before


def test_a_lost_budget_is_not_created_again_for_a_known_stream(ledger, redis):
    Term(ledger, make_spec()).release(0)
    redis.client.delete(*redis.client.keys("stream-dp:budget:*"))
    with pytest.raises(LedgerError, match="lost budget s"):
        Term(ledger, make_spec())


def test_a_ledger_upgraded_under_a_running_process_is_left_untouched(ledger, redis):
    term = Term(ledger, make_spec())
    redis.client.hset("stream-dp:ledger", "format", 99)
    before = everything(redis.client)
    with pytest.raises(LedgerError, match="format"):
        term.release(0)
    assert everything(redis.client) == before


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("appendonly", "no"),
        ("appendfsync", "everysec"),
        ("no-appendfsync-on-rewrite", "yes"),
        ("maxmemory-policy", "allkeys-lru"),
    ],
)
def test_a_redis_that_could_forget_is_refused_at_the_start(tmp_path, setting, value):
    with (
        RedisProcess(tmp_path, **{setting: value}) as redis,
        pytest.raises(LedgerError, match=f"{setting} {value}"),
        Location(redis=redis.url, new_budget=True).open(),
    ):
        pass


def test_a_redis_that_is_busy_is_not_taken_for_one_that_hides_its_settings(ledger, redis):
    """A Redis that is paused in the middle of a script wakes up busy."""
    redis.client.config_set("lua-time-limit", 1)
    with socket.create_connection(("127.0.0.1", redis.port)) as spinner:
        spinner.sendall(b'EVAL "while true do end" 0\r\n')
        with pytest.raises(UnavailableError, match="BUSY"):
            wait_for(lambda: ledger.read([]))
        with pytest.raises(UnavailableError, match="BUSY"):
            ledger.server.check_durable()


def test_a_redis_that_hides_its_settings_is_refused(redis):
    redis.client.execute_command("ACL", "SETUSER", "default", "-config")
    with pytest.raises(LedgerError, match="CONFIG GET"), Location(redis=redis.url).open():
        pass
