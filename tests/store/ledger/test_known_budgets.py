"""A window is not drawn again from another folder, a new one or a copy."""

import os
import shutil
from pathlib import Path

import pytest

import stream_dp
from stream_dp.errors import LedgerError, UsageError
from stream_dp.store.location import Location, default_state
from tests.support.ledgers import Term
from tests.support.specs import make_spec, write_spec


def run(state, day=1, name="s", **options):
    times = {"start": f"2024-01-0{day}", "end": f"2024-01-0{day + 1}"}
    rows = [{"user": "u", "time": times["start"]}]
    spec = make_spec(stream={"name": name}, max_events=1)
    [release] = stream_dp.run(spec, rows, **times, state=state, ray="none", **options)
    return release.sequence


def test_a_second_ledger_for_a_known_budget_needs_leave_once(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    run(first)
    for dry_run in (True, False):
        with pytest.raises(UsageError, match=f"already has a ledger in {first},.*--new-budget"):
            run(second, dry_run=dry_run)
    assert run(second, name="other") == 1
    with pytest.raises(UsageError, match="--new-budget"):
        run(second)
    assert [run(second, new_budget=True), run(second, 2), run(first, 2), run("memory")] == [1, 2, 2, 1]


@pytest.mark.parametrize("is_default", [True, False])
def test_deleting_the_whole_folder_does_not_forget_the_budget(tmp_path, is_default):
    state = None if is_default else tmp_path / "state"
    run(state)
    shutil.rmtree(state or default_state())
    with pytest.raises(UsageError, match="--new-budget"):
        run(state)


def test_serve_is_held_to_it_and_a_budget_in_ones_own_redis_is_known_too(cli, redis, tmp_path):
    spec = write_spec(tmp_path / "spec.toml", budget={"renew": True})
    assert cli("serve", spec, "--redis", redis.url, "--new-budget", "--register-only").code == 0
    for options in (["--register-only"], ["--port", 0, "--ray", "none"]):
        refused = cli("serve", spec, "--state", "state", *options)
        assert (refused.code, "already has a ledger in Redis at" in refused.err) == (2, True)


def test_a_folder_may_move_but_an_older_copy_is_refused_even_with_new_budget(tmp_path):
    run(tmp_path / "state")
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    assert run((tmp_path / "state").rename(tmp_path / "moved"), 2) == 2
    with pytest.raises(LedgerError, match="older than when it was last seen") as refusal:
        run(tmp_path / "copy", 2, new_budget=True)
    for note in str(refusal.value).partition("by deleting ")[2].split(" and "):
        Path(note).unlink()
    assert run(tmp_path / "copy", 2) == 2


def test_of_two_copies_that_are_open_at_once_only_one_publishes(tmp_path):
    run(tmp_path / "state")
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    with Location(tmp_path / "state").open() as one, Location(tmp_path / "copy").open() as other:
        original, copy = (Term(ledger, make_spec(max_events=1)) for ledger in (one, other))
        copy.release(1)
        with pytest.raises(LedgerError, match="older"):
            original.release(1)


def test_a_throwaway_ledger_leaves_no_note(tmp_path):
    with Location(tmp_path / "state", throwaway=True).open() as ledger:
        Term(ledger, make_spec()).release(0)
        ledger.note_budgets(["s"])
    assert list(Path(os.environ["XDG_STATE_HOME"]).iterdir()) == []


def test_a_state_directory_that_cannot_be_written_stops_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert run(tmp_path / "state") == 1
