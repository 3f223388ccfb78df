"""`compare`, against published intervals and plain statistics, and as users reach it."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from stream_dp import Client, ComparisonError, Release, UsageError, compare, estimate, rollup, run
from tests.support.services import events, served_spec
from tests.support.specs import UNSTATED, make_spec
from tests.support.stepped import stepped

DOCS = Path(__file__).parents[3] / "docs"
BY_VARIANT = {"by": ["variant"], "keys": {"variant": ["a", "b"]}}
RATE = BY_VARIANT | {"value": "x", "per_user": "max", "range": [0, 1], "stats": ["mean"]}
AMOUNT = RATE | {"per_user": "sum", "range": [0, 500], "stats": ["mean", "variance"]}
FUNNEL = BY_VARIANT | {"steps": ["x >= 0", "x >= 1", "x >= 2"], "stats": ["funnel"]}


def rows_of(**groups):
    """A user for each value, or for each list of values."""
    return [
        {"user": f"{variant}{user}", "time": f"2024-01-01T00:00:{second:02}", "variant": variant, "x": float(x)}
        for variant, values in groups.items()
        for user, own in enumerate(values)
        for second, x in enumerate(np.atleast_1d(own))
    ]


def releases_of(metric, rows, end="2024-01-02", **budget):
    """With next to no noise."""
    spec = make_spec(budget={"epsilon": 1e12} | budget, **metric)
    return run(spec, rows, start="2024-01-01", end=end, state="memory", ray="none", allow_empty=True)


def compared(metric, rows, control="a", **options):
    return compare(releases_of(metric, rows)[0], control, **options).to_pylist()


def interval(row, name="difference"):
    return row[f"{name}_low"], row[f"{name}_high"]


def ones(count, of):
    return [1] * count + [0] * (of - count)


@pytest.mark.parametrize(
    ("b", "a", "expected"),
    [
        ((56, 70), (48, 80), (0.0524, 0.3339)),
        ((9, 10), (3, 10), (0.1705, 0.8090)),
        ((5, 56), (0, 29), (-0.0381, 0.1926)),
    ],
)
def test_without_noise_a_difference_of_rates_has_newcombes_interval(b, a, expected):
    """The hybrid score intervals of Newcombe's examples, in Statistics in Medicine 17 (1998)."""
    [row] = compared(RATE, rows_of(a=ones(*a), b=ones(*b)))
    assert interval(row) == pytest.approx(expected, abs=2e-4)
    assert row["difference"] == pytest.approx(b[0] / b[1] - a[0] / a[1], abs=1e-4)


def test_without_noise_a_difference_of_means_has_welchs_interval_and_a_ratio_fiellers():
    random = np.random.default_rng(0)
    a, b = random.gamma(2, 10, 900), random.gamma(2, 12, 1000)
    [row] = compared(AMOUNT, rows_of(a=a, b=b))
    assert interval(row) == pytest.approx(stats.ttest_ind(b, a, equal_var=False).confidence_interval(), abs=0.005)
    for relative in interval(row, "relative"):
        assert stats.ttest_ind(b, (1 + relative) * a, equal_var=False).pvalue == pytest.approx(0.05, abs=0.001)
    assert (row["users"], row["control_users"], row["relative"]) == pytest.approx(
        (1000, 900, b.mean() / a.mean() - 1), abs=1e-3
    )


def test_a_ratio_of_a_negative_mean_has_limits_and_one_to_a_control_near_zero_has_none():
    random = np.random.default_rng(0)
    groups = {"a": random.normal(5, 10, 500), "b": random.normal(-3, 10, 500), "c": random.normal(0, 10, 500)}
    metric = AMOUNT | {"range": [-100, 100], "keys": {"variant": list(groups)}}
    for row in compared(metric, rows_of(**groups)):
        for relative in interval(row, "relative"):
            scaled = (1 + relative) * groups["a"]
            assert stats.ttest_ind(groups[row["variant"]], scaled, equal_var=False).pvalue == pytest.approx(
                0.05, abs=0.002
            )
    assert {row["relative"] for row in compared(metric, rows_of(**groups), "c")} == {None}


def test_without_a_variance_the_largest_that_the_range_allows_is_taken():
    a, b = ([100 * each for each in ones(count, 80)] for count in (30, 40))
    [rate] = compared(RATE, rows_of(a=ones(30, 80), b=ones(40, 80)))
    [amount] = compared(RATE | {"range": [0, 100]}, rows_of(a=[np.mean(a)] * 80, b=[np.mean(b)] * 80))
    assert interval(amount) == pytest.approx([100 * each for each in interval(rate)], abs=0.01)
    assert ('Add "variance"' in amount["note"], rate["note"]) == (True, None)


def test_a_funnel_is_compared_on_its_last_step_or_on_the_one_named():
    def users(*furthest):
        return [list(range(steps)) for steps, count in enumerate(furthest, 1) for _ in range(count)]

    [release] = releases_of(FUNNEL, rows_of(a=users(32, 38, 10), b=users(14, 16, 40)))
    [second], [last] = compare(release, "a", step=2).to_pylist(), compare(release, "a").to_pylist()
    assert interval(second) == pytest.approx((0.0524, 0.3339), abs=2e-4)
    assert (last["step"], last["value"], last["control_value"]) == pytest.approx((3, 40 / 70, 10 / 80), abs=1e-4)
    with pytest.raises(ComparisonError, match="from 2 to 3"):
        compare(release, "a", step=1)


@pytest.mark.parametrize("stddev", [2, 30])
def test_a_funnels_interval_covers_sampling_and_noise_and_little_more(stddev):
    """Intervals that miss 5% of the time miss fewer than 20 or more than 86 of 1,000 under once in a million runs."""
    random, document, misses = np.random.default_rng(0), releases_of(FUNNEL, rows_of(a=[0]))[0].to_dict(), 0
    for _ in range(1000):
        furthest = [random.multinomial(2000, chances) for chances in ([0.5, 0.3, 0.2], [0.4, 0.35, 0.25])]
        document["parts"]["furthest"] = {"value": random.normal(furthest, stddev).tolist(), "stddev": stddev}
        low, high = interval(compare(Release(document), "a", step=2).to_pylist()[0])
        misses += not low <= 0.1 <= high
    assert 20 <= misses <= 86


def test_a_rate_by_user_counts_a_user_once_however_many_events_they_have():
    a, b = ([[each] * 5 for each in ones(*counts)] for counts in ((48, 80), (56, 70)))
    [row] = compared(RATE | {"per_user": None}, rows_of(a=a, b=b))
    assert interval(row) == pytest.approx((0.0524, 0.3339), abs=2e-4)


def test_groups_are_compared_within_the_other_fields_and_in_the_totals():
    rows = [row | {"control": "ios"} for row in rows_of(a=ones(10, 50), b=ones(20, 50))]
    rows += [row | {"control": "a", "user": f"2{row['user']}"} for row in rows_of(a=ones(40, 50), b=ones(10, 50))]
    by = {"by": ["control", "variant"], "keys": {"control": ["ios", "a"], "variant": ["a", "b"]}}
    [release] = releases_of(RATE | by | {"totals": [["variant"], ["control"]]}, rows)
    found = compare(release, "a", field="variant").to_pydict()
    assert (found["key_control"], found["variant"], found["control"]) == (["ios", "a", None], ["b"] * 3, ["a"] * 3)
    assert found["difference"] == pytest.approx([0.2, -0.6, -0.2], abs=1e-4)
    with pytest.raises(ComparisonError, match="control and variant each have the key 'a'; name one as `field`"):
        compare(release, "a")


def test_a_split_that_no_coin_would_give_is_pointed_out():
    """By the binomial distribution, 560 or more of 1,000 has a two-sided chance of 0.0002, and 540 of 0.012."""
    [uneven], [even] = (compared(RATE, rows_of(a=[0] * count, b=[0] * (1000 - count))) for count in (560, 540))
    assert (uneven["uneven_split"], even["uneven_split"], even["note"]) == (True, False, None)
    assert "even split" in uneven["note"]


def test_a_group_with_no_users_could_have_any_mean():
    [release] = releases_of(RATE, rows_of(a=ones(2500, 5000)))
    document = release.to_dict()
    document["parts"]["count"]["value"][1] = 0
    [row] = compare(Release(document), "a").to_pylist()
    assert interval(row) == pytest.approx((-0.5, 0.5), abs=0.02)


def test_under_a_caveat_there_are_no_limits():
    document = releases_of(RATE, rows_of(a=ones(30, 80), b=ones(40, 80)))[0].to_dict()
    document["parts"]["centred_sum"]["caveats"] = ["cut"]
    [row] = compare(Release(document), "a").to_pylist()
    assert (*interval(row), *interval(row, "relative"), row["caveats"]) == (None, None, None, None, "cut")
    assert row["difference"] == pytest.approx(0.125, abs=1e-3)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (BY_VARIANT, "does not have one value for each user"),
        (RATE | {"per_user": None, "max_events": 2}, "does not have one value for each user"),
        (RATE | {"per_user": None, "max_keys": 2}, "does not have one value for each user"),
        (RATE | {"per_user": None} | UNSTATED, "does not have one value for each user"),
        (RATE | {"stats": ["median"]}, 'add "mean"'),
        (RATE | {"by": None, "keys": None}, "no keys to compare"),
        (RATE | {"cumulative": True}, "running totals"),
        (RATE | {"max_windows": 3}, "regular users drop out"),
        (RATE | {"keys": {"variant": ["b", "c"]}}, "no key 'a'; variant has 'b', 'c'"),
        (RATE | {"keys": {"variant": ["a"]}}, "no other key"),
    ],
)
def test_what_has_no_sampling_interval_is_refused_with_the_reason(metric, message):
    with pytest.raises(ComparisonError, match=message):
        compared(metric, rows_of(a=[1], b=[0]))


def test_only_one_published_release_is_compared():
    releases = releases_of(FUNNEL, rows_of(a=[1], b=[0]), end="2024-01-03")
    withheld = Release(releases[0].to_dict() | {"status": "withheld", "reason": "it is spent"})
    for given, message in (
        (releases, "one release"),
        (rollup(releases), "roll-up"),
        (estimate(releases)[-1], "estimates"),
        (withheld, "withheld.*it is spent"),
    ):
        with pytest.raises(UsageError, match=message):
            compare(given, "a")


def test_the_command_and_the_client_give_what_the_function_gives(redis, cli):
    spec = served_spec({"m": RATE | {"max_events": 1}, "events": BY_VARIANT}, epsilon=1e12)
    with stepped(redis, spec) as service, service.listening() as http:
        client, url = Client(str(http.base_url)), str(http.base_url)
        with pytest.raises(ComparisonError, match="m has no release yet"):
            client.compare("s", "m", "a")
        for at, b in ((1, ones(56, 70)), (11, ones(7, 70))):
            values = [("a", x) for x in ones(48, 80)] + [("b", x) for x in b]
            service.send([row | {"variant": v, "x": x} for row, (v, x) in zip(events(150, at), values, strict=True)])
        first, second = (Release(each) for each in service.close_until(20, 4) if each["metric"] == "m")
        assert client.compare("s", "m", "a") == compare(second, "a")
        assert client.compare("s", "m", "a", end=first.end) == compare(first, "a")
        shown = cli("compare", "s", "m", "--control", "a", "--to", first.end_text, "--redis", redis.url).out
        assert re.search(r"b +70 vs 80 +80% +60% +\+20 \[\+5, \+33\] points +\+33% \[\+8%, \+\d\d%\]", shown)
        remote, local = (
            cli("compare", "s", "m", "--control", "a", "--json", *where)
            for where in (["--url", url], ["--redis", redis.url])
        )
        assert json.loads(remote.out) == json.loads(local.out)
        refused = cli("compare", "s", "events", "--control", "a", "--redis", redis.url)
        assert (refused.code, "per_user" in refused.err) == (2, True)
        assert cli("compare", "s", "m", "--control", "a", "--to", "2024-02-01", "--redis", redis.url).code == 2


def test_the_manuals_experiments_work_from_raw_events():
    """Users buy before they are exposed, see the other variant later, and buy after the end."""
    random, users = np.random.default_rng(0), 4000
    is_b, buys = random.random(users) < 0.5, random.random(users)
    revenue = np.where(buys < 0.2 + 0.1 * is_b, np.round(random.lognormal(4, 1, users), 2), 0)
    rows = []
    for user in range(users):
        variant, other = ("b", "a") if is_b[user] else ("a", "b")
        own = [("11", "purchase", None, 99.0), ("13", "exposure", variant, None), ("15", "exposure", other, None)]
        own += [("20", "purchase", None, revenue[user])] * bool(revenue[user]) + [("26", "purchase", None, 99.0)]
        rows += [
            dict(zip(("user", "time", "event", "variant", "revenue"), (user, f"2025-03-{day}", *rest), strict=True))
            for day, *rest in own
        ]
    spec = {
        "stream": {"name": "shop", "user": "user", "time": "time"},
        "budget": {"epsilon": 1e12, "delta": 1e-6, "start": "2025-03-01", "period": "1mo"},
        "fields": {},
        "metrics": {},
    }
    for page, name in (("experiments.md", "new_price"), ("cookbook.md", "new_checkout")):
        [block] = (each for each in re.findall(r"(?s)```toml\n(.*?)```", (DOCS / page).read_text()) if name in each)
        for table, entries in tomllib.loads(block.replace('"old", "new"', '"a", "b"')).items():
            spec[table] |= entries
    found = run(spec, pa.Table.from_pylist(rows), start="2025-03-01", end="2025-04-01", state="memory", ray="none")
    assert [release.metric for release in found] == ["new_checkout", "new_price"]
    for release, values in zip(found, ((revenue > 0) * 1.0, np.minimum(revenue, 500)), strict=True):
        [row] = compare(release, control="a").to_pylist()
        plain = stats.ttest_ind(values[is_b], values[~is_b], equal_var=False).confidence_interval()
        assert interval(row) == pytest.approx(plain, rel=0.01)
        assert (row["entry.variant"], round(row["users"])) == ("b", is_b.sum())
