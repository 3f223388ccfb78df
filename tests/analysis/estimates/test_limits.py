"""Estimates of releases with caveats, and of those whose noise or `kept` jumps."""

import numpy as np
import pytest

from stream_dp import estimate
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Caveat, Noisy, NoisyParts
from tests.analysis.caveated import caveated, release_from
from tests.support.series import table

STATS, KEYS, CALM = ("count", "sum", "mean"), [str(key) for key in range(20)], [{}] * 20


def estimates(days):
    """Unless a day says otherwise, each key has 5,000 events with a mean of 10."""
    random = np.random.default_rng(0)

    def released(day, count=5000, mean=10, noise=1, kept=1.0, caveat=None):
        exact = {Kind.COUNT: (count, 20 * noise), Kind.CENTRED_SUM: (count * (mean - 10), 100 * noise)}
        parts = {kind: Noisy(random.normal(*each, len(KEYS)), each[1]) for kind, each in exact.items()}
        caveats = dict.fromkeys(parts, frozenset([Caveat(caveat)])) if caveat else {}
        return release_from(NoisyParts(parts, "gaussian", (0, 99), (), True, 10.0, kept, caveats), STATS, day, KEYS)

    return estimate([released(day, **changes) for day, changes in enumerate(days)])[len(CALM) :]


def flags(found, stat):
    """For each day: the rises less the drops, as a fraction of the keys."""
    return table(found, stat, "change").mean(axis=1).tolist()


@pytest.mark.parametrize("caveat", list(Caveat))
def test_a_low_value_under_a_caveat_is_no_drop_and_leaves_no_mark(caveat):
    found = estimates([*CALM, *[{"count": 300, "mean": 8, "kept": 0.2, "caveat": caveat}] * 3, {}])
    for stat in STATS:
        assert flags(found, stat) == [0] * 4
    assert table(found) == pytest.approx(5000, abs=70)
    assert table(found, "sum") == pytest.approx(50_000, rel=0.02)
    count = found[0].stats["count"]
    assert (count["low"], count["high"]) == (pytest.approx([260] * 20, abs=100), [None] * 20)
    assert (found[0].caveats, count["caveats"], found[3].caveats) == ([caveat], [caveat], [])


def test_a_lower_limit_above_the_prediction_is_a_rise_and_becomes_the_level():
    risen = {"count": 6000, "mean": 12}
    found = estimates([*CALM, *[risen | {"caveat": "cut"}] * 4, risen])
    for stat in STATS:
        assert flags(found, stat)[::4] == [1, 0]
    assert table(found) == pytest.approx(6000, abs=100)
    assert (found[0].stats["mean"]["low"], found[0].stats["mean"]["high"]) == ([0] * 20, [99] * 20)


def test_a_drop_that_began_under_a_caveat_is_flagged_once_it_is_over():
    found = estimates([*CALM, {"count": 4000, "caveat": "interrupted"}, {"count": 4000}])
    assert flags(found, "count") == [0, -1]


def test_an_old_prediction_does_not_stand_in_for_ever():
    found = estimates([*CALM, *[{"count": 200, "caveat": "unprofiled"}] * 9])
    assert table(found)[-2:].mean(axis=1) == pytest.approx([5000, 200], abs=30)


def test_with_no_history_every_statistic_under_a_caveat_is_as_released():
    releases = [caveated("unprofiled", day=day, trial=True) for day in range(6)]
    for hindsight in (False, True):
        last = estimate(releases, hindsight=hindsight)[-1]
        assert last.trial
        for stat, released in releases[-1].stats.items():
            assert np.array(last.stats[stat]["value"]) == pytest.approx(np.array(released["value"]), rel=0.01)
            assert [last.stats[stat][end] for end in ("low", "high")] == [released["low"], released["high"]]


@pytest.mark.parametrize("noisy_days", [1, 3])
@pytest.mark.parametrize(("step", "stats"), [({"count": 6500}, ["count", "sum"]), ({"mean": 13}, ["sum", "mean"])])
def test_a_step_is_flagged_though_the_noise_jumps_in_the_same_window(step, stats, noisy_days):
    found = estimates([*CALM, *[step | {"noise": 10}] * noisy_days, step])
    assert [flags(found, stat)[0] for stat in stats] == [1, 1]


def test_a_jump_in_the_noise_alone_is_no_change():
    found = estimates([*CALM, *[{"noise": 30}] * 2, {}, {}])
    assert sum(np.abs(table(found, stat, "change")).sum() for stat in STATS) <= 2


def test_a_lower_kept_explains_a_drop_and_hides_no_rise():
    assert flags(estimates([*CALM, {"count": 3000, "kept": 0.6}]), "count") == [0]
    assert flags(estimates([*CALM, {"count": 6000, "kept": 0.6}]), "count") == [1]
