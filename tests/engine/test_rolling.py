"""Rolling windows in `run` and `serve`: their times, their deadlines, their charges and their roll-ups."""

import pytest

import stream_dp
from stream_dp.analysis.rollup import RollupChoice
from stream_dp.ingest.events import EventReader
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.report import Report
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.ingest.timing import Admission
from stream_dp.reports.rollups import stored_rollup
from stream_dp.reports.verification import verify_budget
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.log.checkpoints import CheckpointStore
from stream_dp.store.log.envelope import pack_events
from stream_dp.store.redis.connection import Server
from stream_dp.tuning.search import tune
from tests.engine.test_questions import PAGES, random_rows, run
from tests.ingest.reading import columns_of
from tests.support.chaos_audit import span
from tests.support.ledgers import charges
from tests.support.processes import wait_for
from tests.support.services import START, events, served_spec
from tests.support.specs import make_spec

ROLLING = {"window": "30s", "every": "10s"}


def seconds(release):
    return tuple(edge - START for edge in span(release))


@pytest.mark.parametrize("way", [{}, {"max_windows": 3}, {"bounds": "auto", "max_events": None}])
def test_run_and_serve_agree_across_a_restart_and_the_end_of_a_period(site, way):
    metric = PAGES | ROLLING | {"stats": ["users", "mean"], "value": "v", "range": [0, 9], "max_events": 2} | way
    spec, rows = served_spec({"m": metric}, period="40s", renew=True, epsilon=1e4), random_rows()
    with site.serve(spec, shards=3) as served:
        served.send(rows)
        site.seconds = 40
        served.releases(4)
    with site.serve(spec, shards=2) as served:
        served.reach("leading")
        site.seconds = 80
        from_serve = served.releases(8)
        assert verify_budget(served.ledger, "s")["problems"] == []
    assert [release.to_dict() for release in run(spec, rows[::-1], end=80)] == [
        release | {"trial": True} for release in from_serve
    ]
    assert list(map(seconds, from_serve)) == [(max(end - 30, 0), end) for end in range(10, 90, 10)]
    assert [charge["period"] for charge in charges(site.redis.client)] == [0] * 4 + [1] * 4


def test_a_late_event_counts_in_the_windows_still_open_and_none_is_labelled_longer_than_it_was_served(site):
    site.seconds = 25
    with site.serve(served_spec({"m": ROLLING | {"stats": ["users"]}})) as served:
        assert served.send(events(1, at=15))["late"] == 1
        served.send(events(2, at=25))
        site.seconds = 30
        served.releases(1)
        served.send(events(10, at=25) + events(100, at=15, first=100))
        site.seconds = 60
        releases = served.releases(4)
        assert served.send(events(1, at=35))["late"] == 1
    assert list(map(seconds, releases)) == [(20, 30), (20, 40), (20, 50), (30, 60)]
    assert [release["stats"]["users"]["value"] for release in releases] == [[2], [10], [10], [0]]


def test_an_event_past_the_deadline_misses_a_window_that_is_not_yet_sealed(site):
    with site.serve(served_spec({"m": ROLLING}), seal_margin=5) as served:
        served.reach("leading")
        site.seconds = 11
        served.send(events(7, at=5))
        site.seconds = 46
        assert served.counts(4) == [0, 7, 7, 0]


def test_an_overdue_event_is_checked_against_the_seal_of_the_first_window_that_it_counts_in():
    spec, now = served_spec({"m": ROLLING}), (START + 35) * 10**9
    [piece] = table_pieces(events(1, at=5) + events(1, at=15), fields_of(spec).wanted)
    admission = Admission(START * 10**9, now + 1, now, {"m": 3}, {"m": 3})
    reader = EventReader(spec, bytes(16))
    [rows] = read_pieces([piece], reader.fields)
    tables = list(reader.tables(rows, admission, Report()))
    assert [len(table) for table in tables] == [1]
    assert pack_events(tables, 16)[1] == {"m": 3}


def test_tune_scores_a_user_over_the_whole_window():
    """Each of 50 users sends one event in every step, so a full window holds three of theirs."""
    spec = served_spec({"m": ROLLING | {"max_events": 1}}, period="1000s", epsilon=1e6)
    columns = columns_of([row for at in range(0, 100, 10) for row in events(50, at)], fields_of(spec))
    batches, _ = EventReader(spec, bytes(16)).read(columns, Admission(START * 10**9, (START + 100) * 10**9))
    tuning = tune(spec, batches)["m"]
    assert tuning.current.errors["count"].clipping == pytest.approx(((50**2 + 8 * 100**2) / 10) ** 0.5, rel=1e-4)
    assert tuning.best.bounds["max_events"] == 3


def test_nothing_is_held_after_the_last_window_of_the_budget(site):
    with site.serve(served_spec({"m": ROLLING}, period="30s")) as served:
        served.send(events(300, at=25))
        site.seconds = 30
        assert served.counts(3) == [0, 0, 300]

        def deleted():
            stored = [CheckpointStore(served.ledger, served.stream.registration, i, 0).load() for i in range(16)]
            return all(each.offsets and not each.windows for each in stored)

        wait_for(deleted, 15, "the users to be deleted")


def test_run_releases_the_windows_wholly_in_its_range_and_names_the_from_that_it_needs():
    spec, rows = served_spec({"m": ROLLING}), events(5, at=25) + events(3, at=55)
    releases = run(spec, rows, start=20, end=60)
    assert [(seconds(r.to_dict()), r.stats["count"]["value"]) for r in releases] == [((20, 50), [5]), ((30, 60), [3])]
    with pytest.raises(stream_dp.UsageError, match="--from 2024-01-01T00:00:30Z"):
        run(spec, rows, start=50, end=60)


def test_overlapping_windows_do_not_roll_up_but_those_side_by_side_do():
    ledger = Ledger(Server(None))
    releases = run(served_spec({"m": ROLLING}), events(5, at=25) + events(3, at=55), end=60, ledger=ledger)
    assert stream_dp.rollup([releases[2], releases[5]]).stats["count"]["value"] == [8]
    with pytest.raises(stream_dp.RollupError, match="overlap"):
        stream_dp.rollup(releases[4:])
    store, end = ReleaseStore(ledger, "s"), "2024-01-01T00:01:00Z"
    assert stored_rollup(store, "m", "2024-01-01T00:00:30Z", end, RollupChoice())["stats"]["count"]["value"] == [3]
    with pytest.raises(stream_dp.RollupError, match="rolling, and overlap"):
        stored_rollup(store, "m", "2024-01-01T00:00:50Z", end, RollupChoice())


@pytest.mark.parametrize(("way", "budgets"), [({}, 1.6), ({"max_windows": 8}, 1.75), ({"max_windows": 2}, 2)])
def test_plan_warns_of_what_a_renewed_periods_events_cost_in_the_next(way, budgets):
    """Six of the next ten windows hold its events, and at a small ε the loss grows about as the root of their cost."""
    spec = make_spec(window="7d", every="1d", **way, budget={"renew": True, "composition": "zcdp"})
    [warning] = [each for each in stream_dp.plan(spec).warnings if "straddle" in each]
    epsilon = float(warning.partition("epsilon ")[2].partition(",")[0])
    assert epsilon == pytest.approx(budgets**0.5, rel=0.03)
