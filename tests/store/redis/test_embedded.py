"""The Redis that stream-dp runs in a state folder."""

import os
import shutil
import signal
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from stream_dp.errors import LedgerError, ServiceError, UnavailableError, UsageError
from stream_dp.store.location import Location
from tests.support.ledgers import Term, stored_releases
from tests.support.processes import wait_for
from tests.support.specs import make_spec


def process_id(ledger):
    with suppress(UnavailableError), ledger.server.commands() as client:
        return client.info("server")["process_id"]


def publish(state, window, **options):
    with Location(state, **options).open() as ledger:
        return Term(ledger, make_spec()).release(window)


def test_a_ledger_outlives_its_server(tmp_path):
    first = publish(tmp_path, 0)
    with Location(tmp_path).open() as ledger:
        assert stored_releases(ledger) == [first]


def test_the_server_has_no_port_and_its_folder_is_private(tmp_path):
    with Location(tmp_path / "state").open() as ledger, ledger.server.commands() as client:
        assert client.config_get("port") == {"port": "0"}
        assert stat.S_IMODE(Path(ledger.server.address).parent.stat().st_mode) == 0o700


@pytest.mark.parametrize("folder", ["short", "long " * 30], ids=["short path", "long path"])
def test_a_second_user_joins_the_server_and_the_last_one_out_stops_it(tmp_path, folder):
    with ExitStack() as first_in, ExitStack() as last_out:
        first = first_in.enter_context(Location(tmp_path / folder).open())
        second = last_out.enter_context(Location(tmp_path / folder).open())
        server, socket = process_id(first), Path(first.server.address)
        first_in.close()
        assert process_id(second) == server is not None
    assert process_id(second) is None
    assert not socket.exists()
    assert socket.is_relative_to(tmp_path) or not socket.parent.exists()


def test_a_killed_server_is_started_again_with_all_its_data(tmp_path):
    with Location(tmp_path).open() as ledger:
        first, server = Term(ledger, make_spec()).release(0), process_id(ledger)
        os.kill(server, signal.SIGKILL)
        wait_for(lambda: process_id(ledger) not in (None, server))
        wait_for(lambda: answers(ledger))
        assert stored_releases(ledger) == [first]


def answers(ledger):
    with suppress(UnavailableError):
        return ledger.read([]) == []


def test_with_no_server_on_the_path_the_error_says_how_to_install_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ServiceError, match=r"Install it with `.*install.*`"):
        publish(tmp_path, 0)


def test_a_server_that_cannot_read_its_files_is_reported(tmp_path):
    publish(tmp_path, 0)
    for file in (tmp_path / "redis").rglob("*.aof"):
        file.write_text("not what Redis wrote\r\n")
    with pytest.raises(ServiceError, match=r"did not start; see .*redis\.log"):
        publish(tmp_path, 1)


def test_a_file_in_place_of_the_folder_is_a_usage_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="cannot hold the ledger"):
        publish(tmp_path / "file", 0)


def test_wiped_data_is_refused_until_the_loss_is_accepted(tmp_path):
    publish(tmp_path, 0)
    shutil.rmtree(tmp_path / "redis")
    with pytest.raises(LedgerError, match="wiped"):
        publish(tmp_path, 1)
    assert publish(tmp_path, 1, new_budget=True)["sequence"] == 1
    assert publish(tmp_path, 2)["sequence"] == 2


def test_older_data_put_back_is_refused_even_with_leave_to_create_a_budget(tmp_path):
    state = tmp_path / "state"
    publish(state, 0)
    shutil.copytree(state / "redis", tmp_path / "backup")
    publish(state, 1)
    shutil.rmtree(state / "redis")
    shutil.copytree(tmp_path / "backup", state / "redis")
    with pytest.raises(LedgerError, match="older than when it was last seen"):
        publish(state, 1, new_budget=True)
