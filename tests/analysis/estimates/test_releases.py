"""Estimates of each kind of release."""

import copy
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

import stream_dp
from stream_dp import Release, estimate
from tests.support.series import column, count_releases, coverage, noisy, release, rmse, table
from tests.support.specs import document

FLAT = np.full((40, 30), 50.0)


def test_an_estimate_depends_on_earlier_windows_of_its_own_metric_alone():
    releases, others = count_releases(noisy(FLAT)), count_releases(noisy(FLAT, seed=1), metric="other")
    before, whole = copy.deepcopy(releases), estimate(releases)
    assert estimate(releases[:17]) == whole[:17]
    assert estimate([*others, *reversed(releases)])[40:] == whole[::-1]
    assert releases == before
    assert [each.estimated for each in (releases[0], whole[0])] == [False, True]


def test_the_distant_past_is_not_needed():
    releases = count_releases(noisy(np.full((520, 2), 9.0)), step=timedelta(minutes=1))
    assert estimate(releases[-512:])[-1] == estimate(releases)[-1] != estimate(releases[-200:])[-1]


def test_estimates_are_not_estimated_again_nor_added_up_and_a_window_counts_once():
    releases = count_releases(FLAT[:3])
    for wrong in (estimate(releases), [stream_dp.rollup(releases)], releases * 2):
        with pytest.raises(stream_dp.UsageError, match=r"as they were published|there twice"):
            estimate(wrong)
    with pytest.raises(stream_dp.RollupError, match="add up the releases themselves"):
        stream_dp.rollup(estimate(releases))


def test_withheld_windows_stay_withheld_and_the_week_keeps_its_place():
    truth = np.tile(np.array([[50.0], [50], [50], [50], [50], [10], [10]]), (9, 30))
    releases = count_releases(noisy(truth))
    for window in range(50, 53):
        identity = {name: releases[window].to_dict()[name] for name in ("stream", "metric", "start", "end")}
        releases[window] = Release(identity | {"status": "withheld", "reason": "spent"})
    found = estimate(releases)
    assert found[50].to_dict() == releases[50].to_dict() | {"estimated": True}
    assert rmse(table(found[53:]), truth[53:]) < 0.4
    assert np.abs(table(found[53:], name="change")).sum() <= 1


def test_an_amendment_starts_afresh_only_if_the_metric_now_counts_something_else():
    amended = count_releases(noisy(3 * FLAT), revision=2, comparable_since=2)[20:]
    found = estimate(count_releases(noisy(FLAT))[:20] + amended)[20:]
    assert found == estimate(amended)
    assert not table(found, name="change")[0].any()
    plain, same = (count_releases(noisy(FLAT), **more) for more in ({}, {"revision": 2, "comparable_since": 1}))
    assert estimate(plain[:20] + same[20:])[-1].stats == estimate(plain)[-1].stats


def test_running_totals_are_passed_through_and_say_so():
    releases = count_releases(noisy(FLAT.cumsum(axis=0)), cumulative=True)
    last = estimate(releases)[-1]
    assert (last.stats, "as released" in last.to_dict()["note"]) == (releases[-1].stats, True)


def test_a_key_that_is_shown_only_when_its_noise_is_high_is_not_overestimated():
    values, releases = noisy(np.full((60, 100), 9.5)), []
    for window, row in enumerate(values):
        shown = np.flatnonzero(row >= 10)[::-1]
        releases.append(release(window, {"count": column(row[shown])}, keys={"k": list(map(str, shown))}, threshold=10))
    releases.append(release(60, {"count": column([])}, threshold=10))
    found = estimate(releases)
    assert [each.keys for each in found] == [each.keys for each in releases]
    raw, mended = (np.concatenate([each.stats["count"]["value"] for each in side[30:]]) for side in (releases, found))
    assert raw.mean() > 10.5
    assert abs(mended.mean() - 9.5) < 0.4


def test_what_bounding_cut_off_is_put_back_with_a_wider_interval():
    truth = np.full((30, 40), 100.0)
    kept = noisy(truth * np.linspace(0.6, 0.9, 40))
    found = estimate([release(window, {"count": column(row, kept=0.75)}) for window, row in enumerate(kept)])
    assert table(found).mean() == pytest.approx(100, rel=0.02)
    assert coverage(found, truth) > 0.9


def with_totals(window, cells, shown=slice(None), **fields):
    """`cells` is a true table of a by b."""
    keys = [(str(a), str(b)) for a in range(cells.shape[0]) for b in range(cells.shape[1])][shown]

    def level(seed, by, names, truth):
        stats = {"count": column(noisy(np.ravel(truth), seed=4 * window + seed))}
        return {"by": by, "keys": dict(zip(by, map(list, zip(*names, strict=True)), strict=True)), "stats": stats}

    finest = level(0, ["a", "b"], keys, cells.ravel()[shown])
    totals = [
        level(1, [], [()], cells.sum()),
        level(2, ["a"], [(str(a),) for a in range(cells.shape[0])], cells.sum(axis=1)),
        level(3, ["b"], [(str(b),) for b in range(cells.shape[1])], cells.sum(axis=0)),
    ]
    return release(window, finest["stats"], keys=finest["keys"], totals=totals, **fields)


def counts(estimated):
    return [np.array(level.stats["count"]["value"]) for level in (estimated, *estimated.totals)]


def test_cells_add_up_to_every_total_unless_values_are_per_user():
    truth = np.array([[0.0, 0, 9], [30, 0, 4]])
    for found in estimate([with_totals(window, truth) for window in range(10)]):
        cells, whole, by_a, by_b = counts(found)
        cells = cells.reshape(2, 3)
        assert cells.min() >= 0
        assert [*whole, *by_a, *by_b] == pytest.approx([cells.sum(), *cells.sum(1), *cells.sum(0)], abs=1e-4)
    cells, whole, *_ = counts(estimate([with_totals(0, truth + 20, per_user="max")])[0])
    assert abs(cells.sum() - whole[0]) > 0.1


def test_a_first_release_is_made_to_add_up_by_ordinary_least_squares():
    released = with_totals(0, np.array([[20.0, 30, 90], [30, 50, 40]]))
    design = np.vstack([np.eye(6), np.ones(6), np.kron(np.eye(2), np.ones(3)), np.kron(np.ones(2), np.eye(3))])
    expected = np.linalg.lstsq(design, np.concatenate(counts(released)), rcond=None)[0]
    assert counts(estimate([released])[0])[0] == pytest.approx(expected, abs=1e-4)


def test_what_hidden_keys_add_to_a_total_is_its_remainder():
    truth = np.array([[100.0, 200, 300], [400, 7, 8]])
    last = estimate([with_totals(window, truth, slice(4), threshold=50) for window in range(20)])[-1]
    whole, by_a, _ = (level.stats["count"] for level in last.totals)
    assert by_a["remainder"] == pytest.approx([0, 15], abs=1)
    assert whole["remainder"][0] == pytest.approx(sum(by_a["remainder"]), abs=1e-4)
    assert whole["value"][0] == pytest.approx(sum(last.stats["count"]["value"]) + whole["remainder"][0], abs=1e-4)


def mean_releases(count, mean, centres=None):
    """Values in [0, 1]. The count's noise is 10, and the sum's 5."""
    releases = []
    for window, (n, m) in enumerate(zip(count, mean, strict=True)):
        centre = {} if centres is None else {"centre": centres[window]}
        centred = noisy(n * (m - centre.get("centre", 0.5)), 5, seed=2 * window)
        stats = {"count": column(noisy(n, 10, seed=2 * window + 1), 10), "mean": {}, "sum": {"stddev": 7.0}}
        parts = {"centred_sum": {"value": centred.tolist(), "stddev": 5.0}}
        releases.append(release(window, stats, parts=parts, range=[0, 1], **centre))
    return releases


@pytest.mark.parametrize("centres", [None, np.tile([0.1, 0.4], 40).tolist()])
def test_a_rate_gains_even_where_its_count_is_unpredictable_and_a_step_in_it_is_flagged(centres):
    count, rate = np.random.default_rng(1).uniform(100, 300, (80, 50)), np.full((80, 50), 0.1)
    rate[70:, :10] = 0.6
    found = estimate(mean_releases(count, rate, centres))
    # As released, the rate is off by about 6.4 / 200.
    assert rmse(table(found, "mean")[30:70], 0.1) < 0.012
    assert rmse(table(found, "sum")[30:70], (count * rate)[30:70]) < 3
    assert coverage(found, rate, "mean") > 0.9
    assert coverage(found, count * rate, "sum") > 0.9
    assert table(found, "mean", "change")[70].tolist() == [1] * 10 + [0] * 40
    assert table(found, "mean")[70, :10].mean() == pytest.approx(0.6, abs=0.05)


def test_a_mean_of_nobody_could_be_anything():
    last = estimate(mean_releases(np.zeros((30, 100)), np.zeros((30, 100))))[-1].stats["mean"]
    assert np.mean((np.array(last["low"]) == 0) & (np.array(last["high"]) == 1)) > 0.9


def test_a_quantile_of_a_small_key_gains_and_a_slowdown_shows_at_once():
    edges, random = np.linspace(0, 100, 21), np.random.default_rng(2)
    samples = random.uniform(0, 50, (60, 20, 400))
    samples[50:, :5] *= 2
    buckets = noisy(np.apply_along_axis(lambda each: np.histogram(each, edges)[0], 2, samples).astype(float), 12)
    parts = [{"histogram": {"value": each.tolist(), "stddev": 12.0, "edges": edges.tolist()}} for each in buckets]
    releases = [
        release(window, {"p95": {"value": [0] * 20}}, parts=each, range=[0, 100]) for window, each in enumerate(parts)
    ]
    raw = np.array([stream_dp.rollup([each]).stats["p95"]["value"] for each in releases])
    found, truth = estimate(releases), np.quantile(samples, 0.95, axis=2)
    assert rmse(table(found, "p95")[20:50], truth[20:50]) < 0.5 * rmse(raw[20:50], truth[20:50])
    assert coverage(found, truth, "p95") > 0.9
    assert rmse(table(found, "p95")[50:, :5], truth[50:, :5]) < 1.2 * rmse(raw[50:, :5], truth[50:, :5])
    assert (table(found, "p95", "change")[50:52, :5] == 1).any(axis=0).all()


def test_real_releases_of_every_statistic_keep_their_shape_and_with_little_noise_their_values():
    random, rows = np.random.default_rng(3), 4000
    events = {
        "user": np.arange(rows),
        "time": 1704067200 + random.integers(8 * 86400, size=rows),
        "k": random.choice(["a", "b"], rows),
        "x": random.uniform(0, 8, rows),
        "v": random.normal(size=(rows, 2)).tolist(),
    }
    keyed, number = {"by": ["k"], "keys": {"k": ["a", "b"]}, "totals": [[]]}, {"value": "x", "range": [-2, 10]}
    vector = {"value": "v", "dimensions": 2, "max_norm": 9}
    metrics = {
        "all": keyed | number | {"stats": ["count", "users", "sum", "mean", "variance", "histogram", "p90"]},
        "sum": keyed | number | {"stats": ["sum"]},
        "found": {"by": ["k"], "discover": True, "totals": [[]]} | number | {"stats": ["mean"]},
        "vector": keyed | vector | {"stats": ["sum", "mean"]},
        "vector_sum": vector | {"stats": ["sum"]},
    }
    spec = document(metrics, budget={"epsilon": 1e9})
    releases = stream_dp.run(spec, pa.table(events), start="2024-01-01", end="2024-01-09", state="memory", ray="none")
    for raw, found in zip(releases, estimate(releases), strict=True):
        assert found.to_dict().keys() - raw.to_dict().keys() == {"estimated"}
        for one, other in zip((raw, *raw.totals), (found, *found.totals), strict=True):
            for stat, columns in one.stats.items():
                assert np.array(other.stats[stat]["value"]) == pytest.approx(np.array(columns["value"]), abs=0.25), stat
                assert len(other.stats[stat]["change"]) == len(columns["value"])


@pytest.mark.parametrize("first_day", ["2024-02-22", "2024-10-17"])
def test_the_pattern_of_a_day_follows_the_local_clock_when_summer_time_begins_or_ends(first_day):
    zone = ZoneInfo("America/New_York")
    start = datetime.fromisoformat(first_day).replace(tzinfo=zone).astimezone(UTC)
    hours = [start + timedelta(hours=hour) for hour in range(23 * 24)]
    truth = np.array([[200.0 if 9 <= hour.astimezone(zone).hour < 17 else 20.0] for hour in hours])
    releases = [
        each.to_dict() | {"start": hour.isoformat(), "end": (hour + timedelta(hours=1)).isoformat()}
        for hour, each in zip(hours, count_releases(noisy(truth)), strict=True)
    ]

    def flags(more):
        return np.abs(table(estimate([Release(each | more) for each in releases])[16 * 24 :], name="change")).sum()

    assert flags({"timezone": zone.key}) == 0 < flags({})


def test_a_release_of_less_than_a_day_states_the_zone_that_its_estimates_need():
    spec = document(stream={"timezone": "Europe/Paris"}, window="12h")
    rows = [{"user": "u", "time": "2024-01-01T09:00"}]
    found = stream_dp.run(spec, rows, start="2024-01-01", end="2024-01-02", state="memory", ray="none")
    assert [each.to_dict()["timezone"] for each in found] == ["Europe/Paris"] * 2
