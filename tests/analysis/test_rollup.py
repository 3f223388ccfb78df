import math
from statistics import fmean, pvariance

import numpy as np
import pytest

from stream_dp import Release, RollupError, rollup
from stream_dp.analysis.rollup import RollupChoice
from tests.privacy.driving import NOISES, SeededNoise, keyed_spec, released
from tests.support.specs import make_spec

NUMBER = {"value": "x", "range": [0, 10]}
VECTOR = {"value": "x", "dimensions": 2, "max_norm": 10}
# Keys 0 to 3 are eu/ios, eu/web, us/ios and us/web.
DAYS = {1: [(1, 0, 1), (2, 0, 2), (3, 1, 9), (4, 3, 4)], 2: [(1, 0, 9), (5, 2, 6)], 3: [(1, 1, 0)]}


def days(stats=("count", "sum", "mean"), **settings):
    keys = {"region": ["eu", "us"], "os": ["ios", "web"]}
    spec = make_spec(budget={"epsilon": 1e5}, by=list(keys), keys=keys, stats=list(stats), **NUMBER | settings)
    return [released(spec, events, day=day) for day, events in DAYS.items()]


def values(release):
    return {stat: pytest.approx(np.array(found["value"]), abs=2e-3) for stat, found in release.stats.items()}


def discovered(*shown):
    spec = keyed_spec(None)
    crowds = [[(key * 1000 + user, key) for key in keys for user in range(300)] for keys in shown]
    return [released(spec, events, day=day) for day, events in enumerate(crowds, 1)]


def test_windows_add_up_and_a_mean_comes_from_the_sums_and_counts():
    rolled = rollup(days()[::-1])
    assert values(rolled) == {"count": [3, 2, 1, 1], "sum": [12, 9, 6, 4], "mean": [4, 4.5, 6, 4]}
    assert (rolled.start.day, rolled.end.day, rolled.to_dict()["windows"]) == (1, 4, 3)
    assert rolled.budget is None


@pytest.mark.parametrize(
    ("selection", "keys", "counts"),
    [
        ({"by": ["os"]}, {"os": ["ios", "web"]}, [4, 3]),
        ({"by": "region"}, {"region": ["eu", "us"]}, [5, 2]),
        ({"by": []}, {}, [7]),
        ({"by": ["os"], "where": {"region": " eu"}}, {"os": ["ios", "web"]}, [3, 2]),
    ],
)
def test_key_fields_that_are_left_out_are_added_up(selection, keys, counts):
    rolled = rollup(days(), **selection)
    assert (rolled.keys, rolled.stats["count"]["value"]) == (keys, counts)


def test_noise_grows_with_the_root_of_the_number_of_entries():
    releases = days()
    one = releases[0].stats["count"]["stddev"]
    assert rollup(releases, by=["os"]).stats["count"]["stddev"] == pytest.approx(one * math.sqrt(6))


def test_variance_and_quantiles_are_those_of_all_the_events():
    everything = [x for events in DAYS.values() for *_, x in events]
    rolled = rollup(days(["variance", "histogram"], buckets=10), by=[], stats=["mean", "variance", "median"])
    found = values(rolled)
    assert (found["mean"], found["variance"]) == ([fmean(everything)], [pvariance(everything)])
    assert 4 <= rolled.stats["median"]["value"][0] < 5


def test_a_roll_up_can_be_rolled_up_for_any_statistic_that_its_parts_give():
    first, *rest = days(["count", "variance"])
    stages = rollup([rollup([first], stats=["count"]), rollup(rest, stats=["sum"])], by=[], stats=["variance"])
    assert stages.stats["variance"]["value"] == [pytest.approx(pvariance([1, 2, 9, 4, 9, 6, 0]), abs=2e-3)]
    assert stages.to_dict()["windows"] == 3


def test_vectors_add_up_and_their_mean_is_over_users_in_windows():
    spec = keyed_spec(1, {"epsilon": 1e5}, stats=["users", "sum"], **VECTOR)
    releases = [released(spec, [(1, 0, [1, 2]), (2, 0, [day, 0])], day=day) for day in (1, 2)]
    assert values(rollup(releases, stats=["sum", "mean"])) == {"sum": [[5, 4]], "mean": [[1.25, 1]]}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(
    "metric", [{"stats": ["users", "sum", "mean", "variance", "p50"], **NUMBER}, {"stats": ["mean"], **VECTOR}], ids=len
)
def test_every_statistic_follows_from_the_noisy_parts_in_its_release(noise, metric):
    events = [(user, user % 3, [1, user % 5] if "dimensions" in metric else user % 7) for user in range(9000)]
    release = released(keyed_spec(3, noise=noise, **metric), events, SeededNoise())
    for stat, found in rollup([release]).stats.items():
        np.testing.assert_allclose(found["value"], release.stats[stat]["value"], rtol=1e-3, atol=1e-3)


def test_discovered_keys_that_every_window_shows_add_up():
    assert values(rollup(discovered([1, 2], [1, 2]))) == {"count": [600, 600]}
    assert values(rollup(discovered([1, 2], [2, 3]), where={"key": [2]})) == {"count": [600]}


def withheld():
    return Release(days()[1].to_dict() | {"status": "withheld", "keys": {}, "stats": {}})


def renamed():
    return Release(days()[1].to_dict() | {"metric": "other"})


REFUSALS = {
    "users over windows": (lambda: rollup(days(["count", "users"])), "`users` does not add up.*from count"),
    "users over keys": (lambda: rollup(days(["users"])[:1], by=[]), "`users` does not add up"),
    "users in two steps": (
        lambda: rollup([rollup(days(["count", "users"]), stats=["count"])], stats=["users"]),
        "cannot be had",
    ),
    "a hidden key": (lambda: rollup(discovered([1, 2], [1])), "hide the key '2'"),
    "a chosen key that is hidden": (
        lambda: rollup(discovered([1], [2]), where={"key": [1]}),
        "does not show key = '1'",
    ),
    "a total of discovered keys": (lambda: rollup(discovered([1, 2]), by=[]), "hidden ones would be missing"),
    "a withheld window": (lambda: rollup([days()[0], withheld()]), "2024-01-02.* was withheld"),
    "a window twice": (lambda: rollup(days() + days()[:1]), "twice"),
    "a window inside a roll-up": (lambda: rollup([rollup(days()), days()[1]]), "twice"),
    "two metrics": (lambda: rollup([days()[0], renamed()]), "not the same metric"),
    "other statistics": (lambda: rollup([days(["variance"])[0], days(["mean"])[1]]), "one definition"),
    "other noise": (lambda: rollup([days()[0], days(noise="laplace")[1]]), "one definition"),
    "other edges": (lambda: rollup([days(["p50"], buckets=[0, x, 10])[x] for x in (1, 2)]), "one definition"),
    "other listed keys": (lambda: rollup([released(keyed_spec(n), [], day=n) for n in (1, 2)]), "other keys"),
    "nothing": (lambda: rollup([]), "no release"),
    "an unknown field": (lambda: rollup(days(), by=["regoin"]), "did you mean region"),
    "an empty filter": (lambda: rollup(days(), by=[], where={"os": []}), "filter on os is empty"),
    "a statistic without its parts": (lambda: rollup(days(), stats=["median"]), "'median' cannot be had"),
    "a filter without a value": (lambda: RollupChoice.parse(None, None, ["os"]), "FIELD=VALUE"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_does_not_add_up_is_refused_with_the_reason(case):
    attempt, reason = REFUSALS[case]
    with pytest.raises(RollupError, match=reason):
        attempt()


def test_options_take_commas_repeats_and_an_empty_by():
    assert RollupChoice.parse([""], ["count, mean", "sum"], ["os=a=b", "os=c"]) == RollupChoice(
        [], ["count", "mean", "sum"], {"os": ["a=b", "c"]}
    )


@pytest.mark.parametrize("stat", ["count", "sum", "mean", "variance", "median", "histogram"])
def test_each_group_has_the_interval_that_it_would_have_alone(tmp_path, stat):
    (tmp_path / "keys.csv").write_text("region,os\neu,a\neu,b\neu,c\neu,d\nus,a\n")
    table = {"by": ["region", "os"], "keys_file": str(tmp_path / "keys.csv"), "stats": [stat], **NUMBER}
    release = released(make_spec(budget={"epsilon": 5}, **table), [(u, u % 5, u % 11) for u in range(3000)])
    together = rollup([release], by=["region"]).stats[stat]
    for row, region in enumerate(["eu", "us"]):
        alone = rollup([release], by=["region"], where={"region": region}).stats[stat]
        for column in ("value", "low", "high"):
            assert together[column][row] == pytest.approx(alone[column][0], abs=0.05 * alone.get("stddev", 1e-3))
