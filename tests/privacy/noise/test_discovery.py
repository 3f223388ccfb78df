"""Keys that nobody listed are shown only by passing a noisy threshold."""

import math

import mpmath
import numpy as np
import pytest

import stream_dp
from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise import noiser
from stream_dp.privacy.noise.sampler import ExactSampler
from tests.privacy.driving import (
    SECRET,
    STEP,
    SeededNoise,
    batch_of,
    keyed_spec,
    mechanism_of,
    release_of,
    released,
    rows,
    totals_of,
)

every_gate = pytest.mark.parametrize("stat", ["count", "users"])


class Fixed:
    """Adds the next of `amounts`, in events, to every entry of a draw."""

    def __init__(self, *amounts):
        self._amounts, self.scales = list(amounts), []

    def draw(self, noise, scale, size):
        self.scales.append(scale)
        return np.full(size, self._amounts.pop(0) * STEP)


def crowds(sizes):
    return [(key * 10**6 + user, key) for key, size in sizes.items() for user in range(size)]


def discrete_tail(least, scale):
    """P(X ≥ least) for the discrete Gaussian, by adding up its terms or, if they are too many, by Euler–Maclaurin."""

    def term(x):
        return mpmath.npdf(x, 0, scale)

    if scale < 5:
        return mpmath.fsum(map(term, range(least, least + 100))) / mpmath.fsum(map(term, range(-100, 101)))
    return mpmath.ncdf(-least / mpmath.mpf(scale)) + term(least) * (0.5 + least / (12 * scale**2))


@every_gate
@pytest.mark.parametrize("epsilon", [0.01, 1, 50, 1e30])
@pytest.mark.parametrize(("delta", "max_keys", "max_events"), [(1e-6, 1, 1), (1e-25, 3, 5), (0.1, 2, 1)])
def test_the_exact_chance_that_any_key_of_one_user_is_shown_is_within_what_is_charged(
    stat, epsilon, delta, max_keys, max_events
):
    spec = keyed_spec(
        None, {"epsilon": epsilon, "delta": delta}, stats=[stat], max_keys=max_keys, max_events=max_events
    )
    sampler = Fixed(0)
    threshold = round(released(spec, [], sampler).to_dict()["threshold"] * STEP)
    charged = delta / 10 * mechanism_of(spec).cost.threshold / UNITS

    # No user can do better than the most on each of as many keys as the cap allows.
    most = STEP if stat == "users" else math.isqrt(max_keys * (max_events * STEP) ** 2)
    worst = -mpmath.expm1(16 * max_keys * mpmath.log1p(-discrete_tail(threshold - most, *sampler.scales)))
    assert worst <= charged
    assert epsilon > 50 or worst > 0.999 * charged
    for keys in (1, max_keys, 500):
        found = rows(totals_of(spec, batch_of(spec, [(1, key) for key in range(keys)] * 20)))
        assert len(found) == min(keys, 16 * max_keys)
        assert max(steps for [steps] in found.values()) <= most


def test_the_thresholds_of_all_windows_share_threshold_delta():
    assert mechanism_of(keyed_spec(None), windows=7).cost.threshold == UNITS // 7
    assert mechanism_of(keyed_spec(3), windows=7).cost.threshold == 0


@pytest.fixture(scope="module")
def million_texts():
    return Texts.of(SECRET, list(map(str, range(10**6))))


@every_gate
@pytest.mark.parametrize("keys", [1, 10**6], ids=["a million events", "a million keys"])
def test_a_key_that_one_user_alone_sends_never_appears(stat, keys, million_texts):
    """With the real sampler. All draws together would show one by chance once in 1e10 runs."""
    spec, size = keyed_spec(None, {"epsilon": 10, "delta": 1e-10}, stats=[stat]), 10**6
    key = np.arange(size, dtype=np.int32) % keys
    lone = Batch(np.full(size, 7, np.uint64), np.zeros(size, np.int64), key, np.empty((size, 0)), million_texts)
    totals = totals_of(spec, lone, batch_of(spec, crowds({size: 200})))
    assert len(totals.sums) == min(keys, 16) + 1
    assert all(release_of(spec, totals, ExactSampler()).keys == {"key": ["1000000"]} for _ in range(100))


def test_shown_keys_are_sorted_by_text_and_keep_their_own_counts():
    release = released(keyed_spec(None), crowds({9: 300, 10: 500, 5: 2, 100: 400}))
    assert (release.keys, release.stats["count"]["value"]) == ({"key": ["10", "100", "9"]}, [500, 400, 300])


def test_the_draw_that_passed_the_threshold_is_the_one_published():
    release = released(keyed_spec(None, stats=["count", "users"]), crowds({1: 3}), Fixed(1000, -50))
    assert (release.stats["users"]["value"], release.stats["count"]["value"]) == ([1003], [-47])


def test_a_key_that_the_cap_cut_from_every_user_gets_no_draw():
    assert len(released(keyed_spec(None), [(1, key) for key in range(100)], Fixed(1000)).keys["key"]) == 16


def test_the_cap_keeps_other_keys_for_each_user():
    spec = keyed_spec(None, stats=["users"])
    found = rows(totals_of(spec, batch_of(spec, [(user, key) for user in range(1000) for key in range(32)])))
    assert [steps / STEP for [steps] in found.values()] == pytest.approx([125] * 32, rel=0.2)


def test_a_window_with_no_key_to_show_is_still_a_whole_release():
    spec = keyed_spec(None, stats=["sum", "variance", "histogram", "p95"], value="x", range=[0, 1])
    release = released(spec, [(1, 1, 0.5)], SeededNoise())
    assert release.keys == {"key": []}
    assert [found["value"] for found in release.stats.values()] == [[]] * 4
    assert stream_dp.rollup([release]).to_arrow().num_rows == 0


def test_if_too_many_keys_pass_the_largest_are_shown(monkeypatch):
    monkeypatch.setattr(noiser, "MAX_VALUES", 2)
    assert released(keyed_spec(None), crowds({1: 400, 2: 300, 3: 500})).keys == {"key": ["1", "3"]}


@every_gate
def test_plan_says_how_many_users_show_a_key_half_the_time_and_95_times_in_100(stat):
    spec = keyed_spec(None, stats=[stat])
    planned = stream_dp.plan(spec).metrics["m"].discovery
    for users, low, high in ((planned.users_50, 0.47, 0.56), (planned.users_95, 0.935, 0.97)):
        totals = totals_of(spec, batch_of(spec, crowds({0: users})))
        many = Totals(np.tile(totals.sums, (8000, 1)), Texts.of(SECRET, list(map(str, range(8000)))))
        assert low < len(release_of(spec, many, SeededNoise()).keys["key"]) / 8000 < high
