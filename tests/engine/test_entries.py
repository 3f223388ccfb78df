"""Users' entries commit with each release, go in order, and are never guessed."""

from dataclasses import replace

import pytest

from stream_dp import DefinitionChangedError, UsageError, load_spec
from stream_dp.engine.release import Releaser
from stream_dp.errors import MetricFaultError, UnavailableError
from stream_dp.privacy.entries import state
from stream_dp.store.ledger.accountant import Accountant
from stream_dp.store.ledger.journal import OF_ENTRIES, Journal
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registry import Registrar
from stream_dp.store.redis.connection import Server
from stream_dp.store.storage.choice import StorageChoice
from tests.support.over_time import run_exactly
from tests.support.services import START, events
from tests.support.specs import document, make_spec

JOURNAL = "stream-dp:stream:s:journal:m:-2"
AGES = {"window": "10s", "by": ["entry.age"], "entry": {"ages": 3}, "stats": ["users"]}
# Each window has one user more than the one before.
ROWS = [row | {"k": "a", "j": "b"} for window in range(8) for row in events(window + 1, 10 * window)]


def spec_with(budget=None, fields=None, **metric):
    budget = {"period": "20s", "renew": True, "epsilon": 1e9} | (budget or {})
    return make_spec(None, {"grace": "0s"}, budget, fields, **AGES | metric)


def users(releases):
    stats = [each.get("stats") if isinstance(each, dict) else each.stats for each in releases]
    return [[round(value) for value in each["users"]["value"]] if each else None for each in stats]


def run(ledger, first, stop, spec=None, rows=ROWS):
    return run_exactly(spec or spec_with(), ledger, rows, START + 10 * first, START + 10 * stop)


def stored_users(ledger):
    journal = Journal(ledger, "s", "m", OF_ENTRIES)
    return {int(user) for record in journal.records.read(journal.pointers("entries")) for user in record["rows"][:, 0]}


def test_a_window_that_is_withheld_for_lack_of_budget_still_commits_its_entries(ledger):
    spec = spec_with({"epsilon": 1, "delta": 0}, epsilon=1)
    assert users(run(ledger, 0, 2, spec) + run(ledger, 2, 4, spec)) == [[1, 0, 0, 0], None, [1, 1, 1, 0], None]


@pytest.mark.parametrize("metric", [{}, {"bounds": "auto"}])
@pytest.mark.parametrize("loss", ["all", "records", "an old copy"])
def test_without_its_entries_a_metric_is_withheld_and_calls_nobody_new(ledger, redis, loss, metric):
    client, spec = redis.client, spec_with(**metric)
    run(ledger, 0, 1, spec)
    old = client.dump(JOURNAL)
    run(ledger, 1, 3, spec)
    if loss == "records":
        client.hdel(JOURNAL, *(field for field in client.hkeys(JOURNAL) if not field.startswith((b"head", b"step"))))
    else:
        client.delete(JOURNAL) if loss == "all" else client.restore(JOURNAL, 0, old, replace=True)
    later = run(ledger, 3, 5, spec) + run(ledger, 5, 6, spec)
    assert {each.reason for each in later} == {"the record of when users entered is lost, or lacks a window"}


def test_a_run_leaves_no_gap_and_does_not_go_back_also_across_periods(ledger):
    first = run(ledger, 2, 4)
    with pytest.raises(UsageError, match="a gap could never be filled; set --from to 2024-01-01T00:00:40Z"):
        run(ledger, 6, 8)
    with pytest.raises(UsageError, match=r"remembers when users entered.*released until 2024-01-01T00:00:40Z"):
        run(ledger, 0, 2)
    again = run(ledger, 2, 5)
    assert again[:2] == first and users(again) == [[3, 0, 0, 0], [1, 3, 0, 0], [1, 1, 3, 0]]


def test_after_a_gap_serve_goes_on_but_does_not_guess_who_is_returning(site, ledger):
    spec = spec_with({"period": "100s"}, by=["entry.status"], entry={}, max_windows=9)
    run(ledger, 0, 2, spec)
    site.seconds = 30
    with site.serve(spec) as served:
        served.send([row for row in ROWS if row["time"] >= START + 30])
        site.seconds = 50
        assert users(served.releases(4)) == [[1, 0, 0], [1, 1, 0], None, [1, 4, 0]]


@pytest.mark.parametrize("commits", [False, True])
def test_a_commit_that_fails_or_loses_its_reply_neither_loses_nor_repeats_an_entry(site, monkeypatch, commits):
    publish, calls = Accountant.publish, []

    def every_second_fails(*args):
        calls.append(args)
        written = publish(*args) if commits or len(calls) % 2 == 0 else False
        if len(calls) % 2:
            raise UnavailableError("Redis is away")
        return written

    monkeypatch.setattr(Accountant, "publish", every_second_fails)
    with site.serve(spec_with(by=["entry.status"], entry={})) as served:
        served.send(ROWS)
        site.seconds = 30
        assert users(served.releases(3)) == [[1, 0, 0], [1, 1, 0], [1, 2, 0]]


def test_a_window_that_is_withheld_after_a_fault_still_commits_its_entries(site, monkeypatch):
    add_noise = Releaser._add_noise

    def faulty(releaser, price, *args):
        if price.window == 1:
            raise MetricFaultError("m", "ValueError")
        return add_noise(releaser, price, *args)

    monkeypatch.setattr(Releaser, "_add_noise", faulty)
    with site.serve(spec_with()) as served:
        served.stream.coordinator._failing_since["m"] = -1e9
        served.send(ROWS)
        site.seconds = 10
        served.releases(1)
        served.until(lambda: not served.stream.coordinator._failing_since)
        served.stream.coordinator._failing_since["m"] = -1e9
        site.seconds = 30
        assert users(served.releases(3)) == [[1, 0, 0, 0], None, [1, 1, 1, 0]]


def test_forgotten_users_are_deleted_and_everyone_with_the_last_release(ledger, redis, monkeypatch):
    monkeypatch.setattr(state, "_ROWS_A_RECORD", 4)
    spec = spec_with({"period": "80s", "renew": False}, entry={"ages": 3, "forget_after": "20s"})
    rows = events(30, 0, first=100) + ROWS
    run(ledger, 0, 1, spec, rows)
    assert len(stored_users(ledger)) == 31
    run(ledger, 1, 3, spec, rows)
    assert len(stored_users(ledger)) == 3
    assert users(run(ledger, 3, 8, spec, rows))[-1] == [1, 1, 1, 5]
    assert not redis.client.exists(JOURNAL)


def test_a_release_stores_only_the_entries_of_its_own_users(ledger):
    rows = events(5000, 0, first=100) + ROWS
    run(ledger, 0, 1, rows=rows)
    run(ledger, 1, 2, rows=rows)
    sizes = [pointer.size for pointer in Journal(ledger, "s", "m", OF_ENTRIES).pointers("entries")]
    assert 5000 * 24 < sum(sizes[:2]) < 5000 * 25 and sum(sizes[2:]) < 400


FIRST_TOUCH = {"by": ["entry.source"], "keys": {"entry.source": ["B"]}, "entry": {}, "fields": {"source": "upper(k)"}}


@pytest.mark.parametrize(
    "change",
    [
        {"entry": {"where": "k = 'a'"}},
        {"entry": {"forget_after": "2y"}},
        {"entry": None, "by": None, "keys": None},
        {"fields": {"source": "upper(j)"}},
        {"by": ["entry.j"], "keys": {"entry.j": ["b"]}},
        {"where": "k = 'a'"},
    ],
)
def test_whatever_decides_an_entry_cannot_be_amended(ledger, change):
    run(ledger, 0, 1, spec_with(**FIRST_TOUCH))
    with pytest.raises(DefinitionChangedError, match=r"metrics\.m\.entry.*give the changed metric a new name"):
        run(ledger, 1, 2, spec_with(**FIRST_TOUCH | change))


def test_other_amendments_keep_the_entries_also_of_values_that_were_not_listed(ledger):
    before = FIRST_TOUCH | {"entry": {"where": "source = 'A'"}}
    after = before | {"by": ["entry.source", "entry.status"], "keys": {"entry.source": ["A"]}, "where": "j = 'b'"}
    assert users(run(ledger, 0, 2, spec_with(**before))) == [[0], [0]]
    assert users(run(ledger, 0, 4, spec_with(**after)))[2:] == [[1, 2, 0], [1, 3, 0]]


def test_a_funnels_steps_can_be_amended_and_then_count_something_else(ledger):
    def funnel(last):
        return spec_with(by=None, entry=None, stats=["funnel"], steps=["up = 'A'", last], fields={"up": "upper(k)"})

    run(ledger, 0, 1, funnel("j = 'x'"), 2 * ROWS)
    old, new = run(ledger, 0, 2, funnel("j = 'b'"), 2 * ROWS)
    assert [each.stats["funnel"]["value"] for each in (old, new)] == [[[1, 0]], [[2, 2]]]
    assert (new.comparable_since, new.steps) == (2, ["upper(k) = 'A'", "j = 'b'"])


def test_a_keys_file_may_span_the_entry_and_the_row_and_has_every_status(ledger, tmp_path):
    (tmp_path / "keys.csv").write_text("j,entry.k\nb,x\nc,a\n")
    by = {"by": ["entry.k", "entry.status", "j"], "keys_file": str(tmp_path / "keys.csv"), "other": "rest"}
    spec = load_spec(document(budget={"period": "20s"}, **AGES | by | {"entry": {}, "max_keys": 2}))
    rows = [*ROWS, *(row | {"k": "a", "j": j} for j in "cd" for row in events(1, 10))]
    table = run(ledger, 0, 2, spec, rows)[1].to_arrow().select([*by["by"], "users"]).to_pylist()
    assert len(table) == 9 and [tuple(row.values()) for row in table if row["users"]] == [
        ("a", "returning", "c", 1),
        ("rest", "new", "rest", 1),
        ("rest", "returning", "rest", 1),
    ]


def test_the_window_after_an_outage_calls_nobody_resurrected(site):
    """Five users are there in every window, and an outage covers the second and third."""
    spec = spec_with({"period": "2h"}, window="10m", by=["entry.status"], entry={})
    for window in (0, 3, 4):
        site.seconds = 600 * window + 10
        with site.serve(spec, ingest_only=True) as served:
            served.send(events(5, site.seconds))
        # The test's own restarts are no outages.
        site.redis.client.hset("stream-dp:stream:s", "beat_at", 2**50)
    start, end = (1000 * (START + at) for at in (700, 1800))
    site.redis.client.zadd("stream-dp:stream:s:outages", {f"{start} {end}": end})
    site.seconds = 3010
    with site.serve(spec) as served:
        releases = served.releases(5)
    assert users(releases) == [[5, 0, 0], [0, 0, 0], None, None, [0, 5, 0]]
    assert releases[3]["reason"] == "the window before was interrupted, so who is returning is unknown"


def test_a_spec_that_lacks_the_metric_deletes_its_entries_only_with_amend(ledger, redis):
    run(ledger, 0, 2)
    without = replace(spec_with(), metrics=make_spec({"other": {"window": "10s"}}).metrics)
    with pytest.raises(
        DefinitionChangedError, match=r"metrics\.m is missing, and removing it deletes its users' entries"
    ):
        Registrar(ledger, 0).register([without])
    assert users(run(ledger, 2, 3)) == [[1, 1, 1, 0]]
    Registrar(ledger, 0, amend=True).register([without])
    assert not redis.client.exists(JOURNAL)


def test_a_run_stops_at_a_missing_file_of_entries_and_goes_on_once_it_is_back(redis, tmp_path):
    ledger = Ledger(Server(redis.url), storage=StorageChoice(str(tmp_path / "storage")))
    run(ledger, 0, 2)
    file = min((tmp_path / "storage").rglob("*.-2.*"))
    file.rename(tmp_path / "away")
    with pytest.raises(MetricFaultError, match="a file with the entries of m is missing or altered; restore it"):
        run(ledger, 2, 3)
    (tmp_path / "away").rename(file)
    assert users(run(ledger, 2, 3)) == [[1, 1, 1, 0]]


def test_a_window_whose_status_is_unknown_also_waits_for_a_missing_file(redis, tmp_path, monkeypatch):
    ledger = Ledger(Server(redis.url), storage=StorageChoice(str(tmp_path / "storage")))
    run(ledger, 0, 2)
    file = min((tmp_path / "storage").rglob("*.-2.*"))
    file.rename(tmp_path / "away")
    with monkeypatch.context() as patch, pytest.raises(MetricFaultError, match="restore it"):
        patch.setattr("stream_dp.engine.release.why_status_is_unknown", lambda *_: "it is unknown")
        run(ledger, 2, 3)
    (tmp_path / "away").rename(file)
    assert users(run(ledger, 2, 3)) == [[1, 1, 1, 0]]
