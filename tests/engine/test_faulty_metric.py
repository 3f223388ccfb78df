"""A fault in one metric's release does not hold up the others for good."""

import pytest

import stream_dp
from stream_dp.engine.serve.coordinator import Settings
from stream_dp.engine.serve.log_shard import LogShard
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.spending.auto.debits import AutoDebits
from stream_dp.privacy.spending.auto.states import Learnt
from stream_dp.privacy.spending.auto.steering.advisor import Advisor
from tests.support import services
from tests.support.ledgers import stored_releases
from tests.support.services import events, served_spec

SPEC = served_spec({"faulty": {"bounds": "auto", "max_events": None}, "sound": {}})

FAULTS = [(Advisor, "review"), (Learnt, "take_records"), (AutoDebits, "bound"), (AutoDebits, "take_records")]


@pytest.fixture(params=FAULTS, ids=lambda place: f"{place[0].__name__}.{place[1]}")
def mend(request):
    def fail(*_, **__):
        raise IndexError("ann's secret")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*request.param, fail)
        yield patch.undo


def statuses(releases, metric):
    return [release["status"] for release in releases if release["metric"] == metric]


def test_run_releases_the_others_and_leaves_the_faulty_metrics_windows_for_a_later_run(redis, ledger, mend):
    def run():
        times = {"start": "2024-01-01", "end": "2024-01-01T00:00:30Z"}
        stream_dp.run(SPEC, events(5, 1) + events(5, 11), redis=redis.url, new_budget=True, ray="none", **times)

    with pytest.raises(stream_dp.ServiceError, match=r"release of faulty failed \(IndexError\)") as fault:
        run()
    assert "secret" not in str(fault.value)
    assert [release["metric"] for release in stored_releases(ledger)] == ["sound"] * 3
    mend()
    run()
    assert statuses(stored_releases(ledger), "faulty") == ["published"] * 3


def test_serve_tries_again_and_loses_nothing_if_the_fault_passes(site, mend):
    with site.serve(SPEC) as served:
        served.send(events(5, 1))
        site.seconds = 11
        served.reach("retrying a release")
        assert served.releases() == []
        mend()
        assert [release["status"] for release in served.releases(2)] == ["published"] * 2
        served.reach("leading")


def test_serve_withholds_the_faulty_metric_once_its_patience_is_over(site, mend, monkeypatch):
    monkeypatch.setattr(services, "Settings", lambda *args: Settings(*args, fault_patience=0.3))
    with site.serve(SPEC) as served:
        for second in (1, 11, 21):
            site.seconds = second
            served.send(events(5, second))
            served.releases(second // 10 * 2)
        mend()
        site.seconds = 31
        releases = served.releases(6)
    assert statuses(releases, "faulty") == ["withheld", "withheld", "published"]
    assert [release["stats"]["count"]["value"] for release in releases if release["metric"] == "sound"] == [[5]] * 3


@pytest.mark.parametrize("hidden_keys", [0, 9000])
def test_run_releases_every_window_before_the_fault_whatever_the_data(redis, ledger, monkeypatch, hidden_keys):
    add_noise = Noiser.add_noise
    monkeypatch.setattr(
        Noiser, "add_noise", lambda *args: 1 / 0 if (args[1].sums == 7 * 2**20).any() else add_noise(*args)
    )
    spec = served_spec({"a": {}, "z": {"by": ["user2"], "discover": True}})
    rows = events(7, 61) + [row | {"user2": row["user"]} for at in range(1, 60, 10) for row in events(hidden_keys, at)]
    with pytest.raises(stream_dp.ServiceError, match="release of a failed"):
        times = {"start": "2024-01-01", "end": "2024-01-01T00:01:30Z"}
        stream_dp.run(spec, rows, redis=redis.url, new_budget=True, ray="none", allow_empty=True, **times)
    assert [len(statuses(stored_releases(ledger), metric)) for metric in "az"] == [6, 9]


def test_the_follower_is_kept_out_from_reading_up_to_the_seal_until_the_totals_are_taken(site, monkeypatch):
    """It may take a partition back to its checkpoint, and the totals would then lack events."""
    totals, locked = LogShard._totals, []
    monkeypatch.setattr(
        LogShard, "_totals", lambda shard, *args: locked.append(shard._state.locked()) or totals(shard, *args)
    )
    with site.serve(SPEC) as served:
        site.seconds = 11
        served.releases(2)
    assert set(locked) == {True}
