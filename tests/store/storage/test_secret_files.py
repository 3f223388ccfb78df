"""Checkpoints and journals as files: they outlast a restart, and go when their data is due to go."""

import stat
from pathlib import Path

import pytest

from stream_dp.errors import LedgerError
from stream_dp.store.ledger.journal_files import sweep_journal_files, write_record
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.log import checkpoints
from stream_dp.store.log.checkpoints import CheckpointStore
from stream_dp.store.log.envelope import Checkpoint
from stream_dp.store.redis.connection import Server
from stream_dp.store.storage.backends import Folder
from stream_dp.store.storage.choice import StorageChoice
from stream_dp.store.storage.files import Directory, Storage, StorageUnavailableError
from tests.support.ledgers import Term
from tests.support.services import Site, events, served_spec
from tests.support.specs import make_spec

USERS = 4000
ALLOWANCE = {"m.1": {"max_windows": 1, "max_events": 1}}


def fill_checkpoints(site, files):
    """The release of the first window makes every partition save the second's users."""
    with site.serve() as served:
        served.send(events(USERS, at=5) + events(USERS, at=15))
        site.seconds = 10
        served.until(lambda: len(files.named("/checkpoints/")) == 16 and served.backlog() < 1000, "checkpoints")


def test_checkpoints_are_files_until_their_window_is_released(redis, files):
    site = Site(redis, files.location)
    fill_checkpoints(site, files)
    assert all(name.startswith("secret/") for name in files.named())
    assert max(map(redis.client.memory_usage, redis.client.keys("*:checkpoint:*"))) < 1000
    with site.serve(shards=3) as served:
        site.seconds = 20
        assert served.counts(2) == [USERS, USERS]
        served.until(lambda: not files.named("/checkpoints/"), "the files to be deleted")


@pytest.mark.parametrize("how", ["missing", "altered"])
def test_with_a_damaged_checkpoint_nothing_is_published_until_it_is_back(redis, folder, how):
    site = Site(redis, folder.location)
    fill_checkpoints(site, folder)
    name = folder.named("/checkpoints/")[3]
    assert stat.S_IMODE(Path(folder.location, name).stat().st_mode) == 0o600
    content, site.seconds = folder.damage(name, how), 20
    with site.serve() as served:
        with pytest.raises(LedgerError, match=f"{name} .* {how}"):
            served.failure()
        assert served.counts() == [USERS]
    folder.write(name, content)
    with site.serve() as served:
        assert served.counts(2) == [USERS, USERS]


@pytest.fixture
def owners(redis, folder, monkeypatch):
    """Two stores of one partition, as when a shard wakes after it was replaced."""
    monkeypatch.setattr(checkpoints, "LEAST_FILE_BYTES", 0)
    term = Term(Ledger(Server(redis.url), storage=StorageChoice(folder.location)), make_spec())
    return [CheckpointStore(term.ledger, term.registration, 0, term.epoch) for _ in range(2)]


def at(offset):
    return Checkpoint({"log": offset}, {}, {})


def interrupt(monkeypatch, method, before=lambda: None, after=lambda: None):
    """Run something around the next call of one of `Directory`'s methods."""
    original = getattr(Directory, method)

    def once(*args):
        monkeypatch.setattr(Directory, method, original)
        before()
        result = original(*args)
        after()
        return result

    monkeypatch.setattr(Directory, method, once)


def test_a_stale_owner_neither_replaces_nor_deletes_the_newer_file(owners, folder):
    old, new = owners
    assert new.save(at(20))
    assert not old.save(at(10))
    assert old.load() == at(20)
    assert len(folder.named()) == 1


def test_a_file_that_is_about_to_get_its_pointer_is_not_swept(owners, monkeypatch):
    old, new = owners
    interrupt(monkeypatch, "write", after=old.load)
    assert new.save(at(20))
    assert old.load() == at(20)


def test_a_file_that_was_replaced_while_it_was_being_loaded_is_not_taken_for_lost(owners, monkeypatch):
    old, new = owners
    old.save(at(10))
    interrupt(monkeypatch, "read", before=lambda: old.save(at(20)))
    assert new.load() == at(20)


def spend_allowances(site, files, spec):
    with site.serve(spec) as served:
        served.send(events(USERS, at=5) + events(USERS + 9, at=15))
        site.seconds = 10
        served.releases(len(spec.metrics))
    assert files.named("/journals/")


def test_a_journal_in_files_outlasts_a_restart_and_goes_with_its_period(redis, files):
    site, spec = Site(redis, files.location), served_spec(ALLOWANCE, period="30s")
    spend_allowances(site, files, spec)
    assert redis.client.memory_usage("stream-dp:stream:s:journal:m.1:0") < 2000
    with site.serve(spec, shards=3) as served:
        sweep_journal_files(served.ledger, served.ledger.storage(), "s")
        site.seconds = 30
        assert served.counts(3) == [USERS, 9, 0]
        served.until(lambda: not files.named("/journals/"), "the files to be deleted")


def test_the_journal_files_of_a_removed_metric_are_deleted(redis, folder):
    site = Site(redis, folder.location)
    spend_allowances(site, folder, served_spec(ALLOWANCE | {"other": {}}))
    with site.serve(served_spec({"other": {}})) as served:
        served.until(lambda: not folder.named("/journals/"), "the files to be deleted")


@pytest.mark.parametrize("how", ["missing", "altered"])
def test_with_a_damaged_journal_nobody_gets_their_allowance_again(redis, folder, how, caplog):
    site, spec = Site(redis, folder.location), served_spec(ALLOWANCE)
    spend_allowances(site, folder, spec)
    folder.damage(name := folder.named("/journals/")[0], how)
    with site.serve(spec) as served:
        site.seconds = 20
        assert [release["status"] for release in served.releases(2)] == ["published", "withheld"]
    assert name in caplog.text


def test_a_storage_that_is_away_is_waited_for_and_no_window_is_withheld(redis, folder, tmp_path, caplog):
    site, spec = Site(redis, folder.location), served_spec(ALLOWANCE)
    spend_allowances(site, folder, spec)
    with site.serve(spec) as served:
        served.reach("leading")
        Path(folder.location).rename(tmp_path / "away")
        site.seconds = 20
        served.until(lambda: "not this ledger's" in caplog.text and served.state != "leading", "the fault")
        assert served.counts() == [USERS]
        (tmp_path / "away").rename(folder.location)
        assert served.counts(2) == [USERS, 9]


@pytest.mark.parametrize(
    ("kind", "left"), [("journals", "nothing"), ("journals", "a mount point"), ("releases", "nothing")]
)
def test_a_write_does_not_make_anew_a_storage_that_has_just_gone_away(tmp_path, monkeypatch, kind, left):
    root, write = tmp_path / "storage", Folder.write
    storage = Storage(str(root), "ledger", lambda _: None)
    storage.mark()

    def too_late(*arguments):
        root.rename(tmp_path / "away")
        if left == "a mount point":
            root.mkdir()
        write(*arguments)

    monkeypatch.setattr(Folder, "write", too_late)
    with pytest.raises(StorageUnavailableError, match="not this ledger's"):
        getattr(storage, kind)("s").write("1", ".msgpack", b"exact")
    assert list(root.iterdir()) == [] if left == "a mount point" else not root.exists()


def test_ctrl_c_during_a_write_is_not_taken_for_a_storage_that_is_away(tmp_path, monkeypatch):
    storage = Storage(str(tmp_path / "storage"), "ledger", lambda _: None)
    storage.mark()

    def interrupted(*_):
        (tmp_path / "storage").rename(tmp_path / "away")
        raise KeyboardInterrupt

    monkeypatch.setattr(Folder, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        storage.journals("s").write("1", ".msgpack", b"exact")


@pytest.mark.parametrize("then", ["its release is over", "its term is over"])
def test_a_journal_file_without_a_pointer_is_kept_only_while_it_may_still_get_one(redis, folder, then):
    ledger = Ledger(Server(redis.url), storage=StorageChoice(folder.location))
    term, storage = Term(ledger, make_spec()), ledger.storage()
    write_record(ledger, storage, "s", term.epoch, "m", 0, b"record")
    sweep_journal_files(ledger, storage, "s")
    assert len(folder.named()) == 1
    term.release(0) if then == "its release is over" else Term(ledger, make_spec())
    sweep_journal_files(ledger, storage, "s")
    assert folder.named() == []


def test_with_the_whole_storage_lost_the_manuals_way_out_releases_no_window_twice(redis, folder):
    site, spec, client = Site(redis, folder.location), served_spec(ALLOWANCE | {"plain": {}}), redis.client
    spend_allowances(site, folder, spec)
    for name in folder.named():
        folder.damage(name, "missing")
    client.delete(*client.keys("stream-dp:stream:s:checkpoint:*"), *client.keys("stream-dp:log:s*"))
    with site.serve(spec, forget_logs=True) as served:
        served.send(events(5, at=15))
        site.seconds = 20
        releases = served.releases(4)
    assert [release["status"] for release in releases] == ["published", "published", "withheld", "published"]
    assert releases[-1]["stats"]["count"]["value"] == [5]


def test_a_journal_of_one_user_is_in_files_too_so_that_a_fault_does_not_tell_its_size(redis, folder):
    site = Site(redis, folder.location)
    with site.serve(served_spec(ALLOWANCE), shards=2) as served:
        served.send(events(1, at=5))
        site.seconds = 10
        served.releases(1)
    # A file from each of two shards, though one of them has no user.
    assert len(folder.named("/journals/")) == 2


def test_an_owner_that_failed_to_load_the_newer_file_cannot_put_older_state_over_it(owners, monkeypatch):
    def away():
        raise StorageUnavailableError("the storage is away")

    old, new = owners
    assert new.save(at(20))
    interrupt(monkeypatch, "read", before=away)
    with pytest.raises(StorageUnavailableError):
        old.load()
    assert not old.save(at(10))
    assert new.load() == at(20)
