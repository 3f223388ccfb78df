"""Old releases move to files, and read as they did."""

import json
import shutil
import stat
from pathlib import Path

import httpx
import pytest

import stream_dp
from stream_dp.errors import LedgerError, UnavailableError, UsageError
from stream_dp.reports.verification import verify_budget
from stream_dp.server.access import Access
from stream_dp.server.listener import Listener
from stream_dp.store.ledger import archive
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.location import Location
from stream_dp.store.redis.connection import Server
from stream_dp.store.storage.choice import StorageChoice
from stream_dp.store.upkeep import Upkeep
from tests.support.ledgers import CountingNoise, Term, lose_reply, spent, stored_releases
from tests.support.services import Site, events
from tests.support.specs import make_spec
from tests.support.storage import Files

IN_REDIS = "stream-dp:stream:s:releases"


@pytest.fixture(autouse=True)
def _three_to_a_file(monkeypatch):
    monkeypatch.setattr(archive, "FILE_RELEASES", 3)


def ledger_at(redis, location=None):
    return Ledger(Server(redis.url), storage=StorageChoice(location and str(location)))


def publish(ledger, windows=range(10)):
    term = Term(ledger, make_spec())
    documents = [term.outcome(window).document for window in windows]
    Upkeep(ledger, ["s"]).tend()
    return documents


def test_old_releases_leave_redis_for_plain_ndjson_and_come_back_byte_for_byte(redis, files):
    documents = publish(ledger_at(redis, files.location))
    assert redis.client.xlen(IN_REDIS) == 1
    assert b"".join(map(files.content, files.named("releases/"))).splitlines() == documents[:9]

    reader = ledger_at(redis)
    store = ReleaseStore(reader, "s")
    assert list(store.all()) == list(store.all("m")) == documents
    assert [store.get(sequence) for sequence in (9, 1, 10, 4)] == [documents[n] for n in (8, 0, 9, 3)]
    assert verify_budget(reader, "s").items() >= {"agrees": True, "releases": 10}.items()


def test_a_file_ends_before_the_release_that_would_make_it_too_large(redis, folder, monkeypatch):
    monkeypatch.setattr(archive, "FILE_BYTES", 1)
    documents = publish(ledger_at(redis, folder.location), range(3))
    assert list(map(folder.content, folder.named())) == [document + b"\n" for document in documents[:2]]


def test_with_a_redis_of_ones_own_and_no_storage_all_stays_in_redis(redis):
    publish(ledger_at(redis))
    assert redis.client.xlen(IN_REDIS) == 10


def test_a_storage_given_later_takes_what_has_piled_up_even_from_a_full_redis(redis, folder):
    earlier = ledger_at(redis)
    documents = publish(earlier)
    redis.client.config_set("maxmemory", 1)
    publish(ledger_at(redis, folder.location), [])
    assert redis.client.xlen(IN_REDIS) == 1
    assert list(ReleaseStore(earlier, "s").all()) == documents


@pytest.mark.parametrize("how", ["missing", "altered"])
def test_a_damaged_file_is_named_and_its_windows_are_not_drawn_again(redis, files, how):
    ledger = ledger_at(redis, files.location)
    documents, name, noise = publish(ledger, range(9)), files.named()[1], CountingNoise(first=100)
    before, content = spent(redis.client), files.damage(name, how)
    term = Term(ledger, make_spec(), noise)
    with pytest.raises(LedgerError, match=f"{name} .* {how}"):
        term.outcome(4)
    assert (noise.next, spent(redis.client), ReleaseStore(ledger, "s").latest()) == (100, before, 9)
    report = verify_budget(ledger, "s")
    assert not report["agrees"]
    assert sum(name in problem for problem in report["problems"]) == 1

    assert term.release(9)["sequence"] == 10
    files.write(name, content)
    assert term.outcome(4).document == documents[4]


def test_a_lost_pointer_is_not_answered_from_the_next_file(redis, folder):
    ledger = ledger_at(redis, folder.location)
    publish(ledger)
    redis.client.zremrangebyscore("stream-dp:stream:s:release-files", 6, 6)
    with pytest.raises(LedgerError, match="release 6 of s is missing"):
        Term(ledger, make_spec()).outcome(5)


@pytest.mark.parametrize("moment", ["before the pointer", "after the pointer"])
def test_a_crash_while_archiving_loses_nothing(redis, folder, monkeypatch, moment):
    ledger = ledger_at(redis, folder.location)
    with monkeypatch.context() as patch:
        if moment == "after the pointer":
            lose_reply(patch, ledger.server, "archive", UnavailableError("lost"))
        else:
            script = ledger.script
            patch.setattr(ledger, "script", lambda name, *rest: _crash() if name == "archive" else script(name, *rest))
        documents = publish(ledger)
    assert len(folder.named()) == 1
    assert list(ReleaseStore(ledger, "s").all()) == documents
    publish(ledger, [])
    assert (redis.client.xlen(IN_REDIS), list(ReleaseStore(ledger, "s").all())) == (1, documents)


def _crash():
    raise UnavailableError("gone")


def test_of_two_processes_that_archive_at_once_the_slower_takes_its_file_back(redis, folder):
    documents = publish(ledger_at(redis))
    ledger = ledger_at(redis, folder.location)
    Term(ledger, make_spec())
    slower = archive.archive_releases(ledger, ledger.storage(), "s")
    next(slower)
    Upkeep(ledger_at(redis), ["s"]).tend()
    list(slower)
    assert len(folder.named()) == 3
    assert list(ReleaseStore(ledger, "s").all()) == documents


def test_another_storage_is_refused_and_a_copy_takes_over(redis, folder, tmp_path):
    documents = publish(ledger_at(redis, folder.location), range(5))
    with pytest.raises(UnavailableError, match="not this ledger's"):
        publish(ledger_at(redis, tmp_path / "other"))
    assert not (tmp_path / "other").exists()

    shutil.move(folder.location, tmp_path / "other")
    assert list(ReleaseStore(ledger_at(redis, tmp_path / "other"), "s").all()) == documents
    with pytest.raises(UnavailableError, match="not this ledger's"):
        stored_releases(ledger_at(redis))
    documents = publish(ledger_at(redis, tmp_path / "other"))
    assert list(ReleaseStore(ledger_at(redis), "s").all()) == documents


def test_a_state_folder_has_a_storage_that_moves_with_it(tmp_path):
    rows = [{"user": "a", "time": "2024-01-01"}]
    options = {"start": "2024-01-01", "end": "2024-01-11", "ray": "none"}
    first = stream_dp.run(make_spec(), rows, state=tmp_path / "state", **options)
    assert len(Files(tmp_path / "state" / "storage").named("releases/")) == 3
    assert stat.S_IMODE(Path(tmp_path / "state/storage/secret").stat().st_mode) == 0o700
    (tmp_path / "state").rename(tmp_path / "moved")
    again = stream_dp.run(make_spec(), rows, state=tmp_path / "moved", **options)
    assert [release.to_dict() for release in again] == [release.to_dict() for release in first]
    assert not (tmp_path / "state").exists()


def test_a_state_folder_remembers_a_storage_that_is_elsewhere(tmp_path, folder):
    with Location(tmp_path / "state", storage=folder.location).open() as ledger:
        publish(ledger, range(4))
    with Location(tmp_path / "state").open() as ledger:
        publish(ledger)
    assert len(folder.named()) == 3


@pytest.mark.parametrize("options", [{"storage": ""}, {"storage": "gs://b"}, {"storage": "x", "state": "memory"}])
def test_a_storage_that_cannot_be_meant_is_refused(options):
    with pytest.raises(UsageError, match="--storage"):
        Location(**options)


def test_serve_archives_by_itself_and_its_routes_read_the_files(redis, files):
    site = Site(redis, files.location)
    with site.serve() as served:
        served.send(events(700, at=5) + events(200, at=15))
        site.seconds = 70
        served.until(lambda: len(files.named("releases/")) == 2 and redis.client.xlen(IN_REDIS) == 1)
        listener = Listener(Access.from_environment(), "127.0.0.1", 0)
        with listener.serve(served.service), httpx.Client(base_url=listener.url, timeout=90, trust_env=False) as http:
            page = http.get("/v1/streams/s/releases").json()["releases"]
            table = http.get("/v1/streams/s/releases.csv", params={"metric": "m"}).text
            total = http.get("/v1/streams/s/rollup", params={"metric": "m"}).json()
            with http.stream("GET", "/v1/streams/s/subscribe", params={"after": 0}) as feed:
                first = next(line for line in feed.iter_lines() if line.startswith("data: "))
    assert [release["stats"]["count"]["value"] for release in page] == [[700], [200], [0], [0], [0], [0], [0]]
    assert (len(table.splitlines()), total["stats"]["count"]["value"]) == (8, [900])
    assert json.loads(first.removeprefix("data: ")) == page[0]
