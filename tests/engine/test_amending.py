"""A metric is changed under its own name, from a window that only the clock and the releases decide."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest

import stream_dp
from stream_dp.engine.serve.coordinator import Settings
from stream_dp.engine.serve.service import registrar_for
from stream_dp.reports.budgets import budget_statuses
from stream_dp.reports.verification import verify_budget
from stream_dp.spec.load import load_spec
from stream_dp.store.ledger.registry import Registrar
from tests.support.dumps import restore
from tests.support.ledgers import everything
from tests.support.services import START
from tests.support.specs import document, load_old_spec

DAY = 86_400


def countries(*keys, **more):
    return {"by": ["country"], "keys": {"country": list(keys)}} | more


def daily(fields=None, **metric):
    """The noise is so small that figures round to the exact ones."""
    return load_spec(
        document(budget={"epsilon": 1e9, "period": "4d", "renew": True}, **metric) | {"fields": fields or {}}
    )


def served(fields=None, **metric):
    stream, budget = {"grace": "0s", "max_ahead": "12s"}, {"period": "100s", "renew": True, "epsilon": 10}
    return load_spec(document(None, stream, budget, **{"window": "10s"} | metric) | {"fields": fields or {}})


def visits(*seconds):
    """At each time, two events each from three users in DE, two in FR and one in IT."""
    users = enumerate(["DE"] * 3 + ["FR"] * 2 + ["IT"])
    return [{"user": u, "time": START + at, "country": c, "x": 8} for u, c in users for at in seconds] * 2


def figures(release, stat="count"):
    release = release if isinstance(release, dict) else release.to_dict()
    keys = next(iter(release["keys"].values()), [""])
    return dict(zip(keys, (round(value, 1) for value in release["stats"][stat]["value"]), strict=True))


@pytest.fixture
def run(redis):
    def run(spec, first, stop, **options):
        rows, days = visits(*range(5, 9 * DAY, DAY)), [f"2024-01-{day + 1:02}" for day in (first, stop)]
        return stream_dp.run(spec, rows, start=days[0], end=days[1], redis=redis.url, new_budget=True, **options)

    return run


def test_without_the_flag_the_error_names_all_that_differs_and_nothing_is_written(run, redis):
    run(daily(**countries("DE", "IT")), 0, 1)
    before = everything(redis.client)
    with pytest.raises(stream_dp.DefinitionChangedError, match=r"adds 'FR' and drops 'IT'.*max_events: is 2.*--amend"):
        run(daily(**countries("DE", "FR", max_events=2)), 1, 2)
    assert run(daily(**countries("DE", "FR")), 1, 2, amend=True, dry_run=True) == []
    assert everything(redis.client) == before


def test_run_amends_after_the_last_released_window_and_earlier_ones_keep_their_definition(run, ledger, caplog):
    old, new = daily(**countries("DE")), daily(**countries("FR", "DE", max_events=2))
    [stored] = run(old, 1, 2)
    with caplog.at_level(logging.INFO, "stream_dp"):
        releases = run(new, 0, 3, amend=True)
    assert "Revision 2 has the windows from 2024-01-03T00:00:00Z" in caplog.text
    releases += run(new, 3, 4)
    assert releases[1] == stored
    assert list(map(figures, releases)) == [{"DE": 3}] * 2 + [{"FR": 4, "DE": 6}] * 2
    assert [each.to_dict().get("revision") for each in releases] == [None, None, 2, 2]
    assert (releases[-1].budget["fraction_left"], verify_budget(ledger, "s")["agrees"]) == (0, True)
    with pytest.raises(stream_dp.DefinitionChangedError):
        run(old, 4, 5)


@pytest.mark.parametrize("change", [{"window": "2d"}, {"every": "12h"}], ids=str)
def test_a_metrics_schedule_cannot_be_amended(run, change):
    run(daily(), 0, 1)
    with pytest.raises(stream_dp.DefinitionChangedError, match="cannot be amended"):
        run(daily(**change), 2, 4, amend=True)


@pytest.mark.parametrize(
    ("new", "next_period"),
    [({"max_windows": 3}, [6, 6, 6, 0]), ({}, [6] * 4), ({"cumulative": True}, [6] * 4)],
    ids=str,
)
def test_a_prepaid_period_ends_as_it_began_and_nobody_gets_a_second_allowance(run, ledger, new, next_period):
    releases = run(daily(max_windows=2), 0, 1) + run(daily(**new), 1, 3, amend=True)
    assert budget_statuses(ledger)[0]["metrics"][0]["max_windows"] == 2
    releases += run(daily(**new), 3, 8)
    assert [figures(each)[""] for each in releases] == [6, 6, 0, 0, *next_period]
    assert verify_budget(ledger, "s")["agrees"]


def test_a_metric_becomes_prepaid_only_with_the_next_period(run, ledger):
    releases = run(daily(), 0, 1) + run(daily(max_windows=1), 1, 6, amend=True)
    assert [figures(each)[""] for each in releases] == [6, 6, 6, 6, 6, 0]
    assert verify_budget(ledger, "s")["agrees"]


def test_an_amendment_that_could_never_take_effect_is_refused(run):
    run(load_spec(document(max_windows=2)), 0, 1)
    with pytest.raises(stream_dp.SpecError, match="no window from then on"):
        run(load_spec(document(max_windows=3)), 1, 2, amend=True)


def test_automatic_and_fixed_bounds_can_follow_each_other_within_a_period(run, ledger, redis):
    auto = {"bounds": "auto"}
    definitions = [auto, auto | countries("DE"), {}, auto, auto, {}, {}, {}]
    releases = [run(daily(**table), day, day + 1, amend=True)[0] for day, table in enumerate(definitions)]
    assert {each.status for each in releases} == {"published"}
    assert verify_budget(ledger, "s")["problems"] == []
    # Only what profiles have shown outlives the period.
    assert redis.client.keys("*:journal:*") == [b"stream-dp:stream:s:journal:m:-1"]


def test_roll_ups_take_in_what_still_adds_up(run):
    mean = {"value": "x", "stats": ["count", "mean"]}
    releases = run(daily(**countries("DE", "IT", range=[0, 10], **mean)), 0, 1)
    releases += run(daily(**countries("FR", "IT", "DE", range=[0, 10], max_events=2, **mean)), 1, 2, amend=True)
    assert figures(stream_dp.rollup(releases)) == {"DE": 9, "IT": 3}
    assert figures(stream_dp.rollup(releases, by=[], where={"country": ["DE", "IT"]}), "mean") == {"": 8}
    with pytest.raises(stream_dp.RollupError, match="list different keys"):
        stream_dp.rollup(releases, by=[])

    releases += run(daily(**countries("DE", range=[0, 5], **mean)), 2, 3, amend=True)
    assert (figures(summed := stream_dp.rollup(releases)), list(summed.stats)) == ({"DE": 12}, ["count"])
    with pytest.raises(stream_dp.RollupError, match="'mean' cannot be had"):
        stream_dp.rollup(releases, stats=["mean"])

    releases += run(daily(**countries("DE", range=[0, 5], where="x > 1", **mean)), 3, 4, amend=True)
    with pytest.raises(stream_dp.RollupError, match="counts something else"):
        stream_dp.rollup(releases)


def test_the_key_for_other_values_does_not_roll_up_once_a_value_has_left_it(run):
    table = {"other": "rest", "totals": [[]]}
    releases = run(daily(**countries("DE", **table)), 0, 1)
    releases += run(daily(**countries("DE", "FR", **table)), 1, 2, amend=True)
    assert (figures(stream_dp.rollup(releases)), figures(stream_dp.rollup(releases, by=[]))) == ({"DE": 6}, {"": 12})


@pytest.mark.parametrize("events_ahead", [True, False])
def test_serve_amends_past_max_ahead_whether_or_not_events_are_there_and_loses_none(site, events_ahead):
    old = served({"place": "lower(country)"}, by=["place"], keys={"place": ["de", "fr"]}, where="x > 0")
    new = served({"place": "country || '!'"}, by=["place"], keys={"place": ["IT!", "DE!"]}, max_events=2)
    site.seconds = 9
    with site.serve(old) as service:
        service.send(visits(5, 15, 20) if events_ahead else visits(5))
    with site.serve(new, amend=True) as service:
        service.reach("leading")
        if not events_ahead:
            service.send(visits(15, 20))
        site.seconds = 25
        assert service.send(visits(35))["accepted"] == 12
    with site.serve(new, shards=3) as service:
        site.seconds = 40
        releases = service.releases(4)
    assert list(map(figures, releases)) == [{"de": 3, "fr": 2}] * 3 + [{"IT!": 2, "DE!": 6}]


def test_an_amended_rolling_window_is_whole_from_its_first_release(site):
    rolling = {"window": "30s", "every": "10s", "max_events": 100}
    with site.serve(served(**countries("DE", **rolling))) as service:
        service.send(visits(5))
    with site.serve(served(**countries("IT", "DE", **rolling)), amend=True) as service:
        for site.seconds in range(15, 65, 10):
            service.send(visits(site.seconds))
        site.seconds = 60
        releases = service.releases(6)
    assert list(map(figures, releases)) == [{"DE": n} for n in (6, 12, 18, 18)] + [{"IT": 6, "DE": 18}] * 2


def test_a_process_with_the_earlier_definition_stops_before_it_could_log_for_the_new_one(site):
    with site.serve(served(), ingest_only=True) as old:
        registrar_for(old.ledger, Settings(), amend=True).register([served(max_events=2)])
        with pytest.raises(stream_dp.ServiceError, match="restart this one"):
            old.failure()


def test_a_metric_that_format_1_pinned_is_amended_with_its_open_window_whole(site):
    folder = Path(__file__).parents[1] / "fixtures" / "format-1-mid-period"
    restore(site.redis.client, json.loads((folder / "stored.json").read_text()))
    spec = load_old_spec(folder / "spec.toml")
    spec.metrics["allowance"].keys["plan"] = ("trial", "paid", "free")
    site.seconds = 15
    with site.serve(spec, amend=True) as service:
        site.seconds = 20
        [*_, release] = (each for each in service.releases(10) if each["metric"] == "allowance")
    assert figures(release) == {"free": 20, "paid": 1}


def test_no_event_is_acknowledged_under_the_earlier_definition_once_the_window_is_chosen(site, monkeypatch):
    """The clock passes a boundary while the amending process is between the ledger and the logs."""
    register, outcomes = Registrar.register, []

    def register_slowly(registrar, specs):
        registrations = register(registrar, specs)
        site.seconds = 8
        try:
            outcomes.append(old.send(visits(20)))
        except stream_dp.ServiceError:
            outcomes.append("refused")
        return registrations

    site.seconds = 7.5
    with site.serve(served(), ingest_only=True) as old:
        old.send(visits(5))
        monkeypatch.setattr(Registrar, "register", register_slowly)
        with site.serve(served(max_events=2), amend=True) as new:
            assert new.stream.registration.revisions["m"][-1].windows.start == 2
    assert outcomes == ["refused"]


def test_a_process_does_not_start_if_it_was_amended_right_after_it_registered(site, monkeypatch):
    register = Registrar.register

    def overtaken(registrar, specs):
        registrations = register(registrar, specs)
        register(replace(registrar, amend=True), [served(max_events=2)])
        return registrations

    monkeypatch.setattr(Registrar, "register", overtaken)
    with pytest.raises(stream_dp.ServiceError, match="restart this one"), site.serve(served(), ingest_only=True) as old:
        old.send(visits(5))
        old.service.check()
