"""Automatic bounds follow a change, or say that they could not. The noise is seeded, and the budget is (4, 1e-6)."""

import numpy as np
import pytest

import stream_dp
from benchmarks.accuracy.simulated import Events, Simulated

USERS = np.arange(5000)
STATS = {"stats": ["count", "sum", "mean"], "value": "value"}


def one_key(user, value):
    return Events(user, np.zeros(len(user)), np.broadcast_to(value, len(user)).astype(float))


def column(releases, stat, name="value"):
    return np.array([release.stats[stat][name][0] for release in releases], float)


def is_flagged(releases, stat, window):
    changes = column(stream_dp.estimate(releases), stat, "change")
    return changes[window : window + 2].any() and not changes[:window].any()


@pytest.mark.parametrize("windows", [28, 365])
def test_a_new_price_moves_the_mean_at_once_and_takes_nobody_out_of_the_count(windows):
    days = (one_key(USERS, 9.99 if day < 15 else 12.99) for day in range(22))
    found = list(Simulated(1, windows, **STATS, range=[0, 1000]).releases(days))
    assert column(found, "count") == pytest.approx(5000, rel=0.05)
    assert column(found[15:], "mean") == pytest.approx(12.99, rel=0.05)
    assert is_flagged(found, "mean", 15)
    assert not column(stream_dp.estimate(found), "count", "change").any()


@pytest.mark.parametrize("windows", [28, 365])
def test_a_fifth_of_users_who_get_far_slower_show_in_that_very_window(windows):
    random = np.random.default_rng(0)
    days = (one_key(USERS, random.gamma(9, 200 / 9, 5000) + 5000 * (day >= 15) * (USERS % 5 == 0)) for day in range(22))
    found = list(Simulated(1, windows, **STATS, range=[0, 60_000]).releases(days))
    assert column(found[15:], "mean") == pytest.approx(1200, rel=0.15)
    assert is_flagged(found, "mean", 15)


def test_a_renewed_period_starts_with_what_was_known_of_a_few_buyers():
    random = np.random.default_rng(0)
    days = [one_key(np.arange(320) + 320 * day, random.lognormal(3.3, 0.8, 320)) for day in range(8 * 28)]
    found = list(Simulated(1, share=1 / 12, **STATS, range=[0, 10_000]).releases(days))
    firsts, truth = found[28::28], np.array([day.value.sum() for day in days[28::28]])
    assert not any(release.caveats for release in firsts)
    assert column(firsts, "sum").sum() == pytest.approx(truth.sum(), rel=0.2)
    noise = [release.stats["sum"]["stddev"] for release in found[28:]]
    assert max(noise) < 10 * np.median(noise)


def test_users_who_send_ten_times_as_much_are_counted_in_that_very_window():
    days = (one_key(np.repeat(USERS, 10 if day >= 15 else 1), 0) for day in range(22))
    found = list(Simulated(1).releases(days))
    assert column(found[15:], "count") == pytest.approx(50_000, rel=0.1)
    assert is_flagged(found, "count", 15)


def test_with_too_few_users_only_what_is_known_is_stated():
    [found] = Simulated(1, share=0.01, **STATS, range=[0, 50]).releases([one_key(np.repeat(np.arange(20), 30), 40)])
    assert found.caveats == ["unprofiled"]
    assert found.stats["count"]["low"][0] < 600
    ends = [found.stats[stat][end][0] for stat in ("count", "sum", "mean") for end in ("low", "high")]
    assert ends[1:] == [None, None, None, 0, 50]


def test_a_change_that_no_profile_can_be_paid_for_is_called_cut(monkeypatch):
    monkeypatch.setattr("stream_dp.privacy.spending.auto.steering.advisor.Advisor._profile_the_change", lambda _: False)
    days = (one_key(np.repeat(USERS, 100 if day >= 15 else 1), 0) for day in range(18))
    found = list(Simulated(1).releases(days))
    assert [release.caveats for release in found[14:16]] == [[], ["cut"]]
    assert found[15].stats["count"]["high"] == [None]
    assert found[15].stats["count"]["kept"] < 0.5


def test_the_interval_of_a_variance_allows_for_a_tail_that_no_profile_can_see():
    random = np.random.default_rng(0)
    days = [one_key(USERS, random.lognormal(3, 1.5, 5000)) for _ in range(14)]
    found = list(Simulated(1, stats=["variance"], value="value", range=[0, 1e5]).releases(days))
    truth = [day.value.var() for day in days]
    assert np.median(column(found, "variance") / truth) < 0.9
    for each in (found, stream_dp.estimate(found)):
        assert np.all(truth < column(each, "variance", "high"))


def test_a_variance_has_a_tight_interval_where_the_bound_covers_the_range():
    days = [one_key(USERS, USERS % 5 + 1)] * 6
    found = list(Simulated(1, stats=["variance"], value="value", range=[1, 5]).releases(days))
    for end in ("low", "high"):
        assert column(found[2:], "variance", end) == pytest.approx(2, rel=0.1)


def test_values_that_a_first_profile_barely_shows_are_still_found():
    """Otherwise they fall back on the range, and the noise is half a million times too large."""
    for seed in range(25, 45):
        day = one_key(np.arange(320), np.random.default_rng(seed).lognormal(3.3, 0.8, 320))
        [found] = Simulated(1, share=1 / 12, seed=seed, **STATS, range=[0, 1e7]).releases([day])
        assert found.stats["sum"]["stddev"] < 2 * day.value.sum()
