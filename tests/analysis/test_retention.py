import numpy as np
import pytest

import stream_dp
from stream_dp import Release, RollupError, UsageError
from stream_dp.analysis.privacy_report import privacy_report
from stream_dp.analysis.release_fields import write_content
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Caveat, Noisy, NoisyParts
from tests.support.specs import make_spec

AGES = ["0", "1", "2", "3+"]


def release(month, users, caveats=()):
    """`users` has a row for each channel, and a column for each age. None is a withheld window."""
    start, end = (f"2024-{each:02}-01T00:00:00Z" for each in (month, month + 1))
    identity = {"stream": "s", "metric": "m", "start": start, "end": end}
    if users is None:
        return Release(identity | {"status": "withheld"})
    own = {Kind.USERS: frozenset(caveats)} if caveats else {}
    parts = NoisyParts({Kind.USERS: Noisy(np.ravel(users).astype(float), 10.0)}, "gaussian", caveats=own)
    keys = {"entry.channel": [str(row) for row in range(len(users)) for _ in AGES], "entry.age": AGES * len(users)}
    stated = {"status": "published", "entry": {"ages": 3}, "keys": keys}
    return Release(identity | stated | write_content(["users"], parts))


def rows(releases, *columns):
    table = stream_dp.retention(releases).to_pylist()
    return [(row["cohort"].month, row["age"], *(row[name] for name in columns)) for row in table]


def test_each_release_is_a_diagonal_of_the_table():
    months = [release(1, [[1000, 3, 0, 1]]), release(2, [[800, 500, 2, 0]]), release(3, [[900, 200, 400, 0]])]
    assert rows(months[::-1], "size", "users", "rate") == [
        (1, 0, 1000, 1000, 1),
        (1, 1, 1000, 500, 0.5),
        (1, 2, 1000, 400, 0.4),
        (2, 0, 800, 800, 1),
        (2, 1, 800, 200, 0.25),
        (3, 0, 900, 900, 1),
    ]
    assert rows(months[::2], "rate") == [(1, 0, 1), (1, 2, 0.4), (3, 0, 1)]
    assert len(rows(stream_dp.estimate(months))) == 6


@pytest.mark.parametrize("size", [30, 100, 5000])
def test_a_rates_interval_holds_the_truth_95_times_in_100(size):
    first, second = np.random.default_rng(0).normal(0, 10, (2, 3000, 4))
    found = rows([release(1, first + size), release(2, second + 0.3 * size)], "rate_low", "rate_high")
    held = [low <= 0.3 <= (np.inf if high is None else high) for _, age, low, high in found if age == 1]
    assert len(held) == 3000 and 0.93 < np.mean(held) < 0.975


def test_what_is_unknown_is_null():
    later = release(2, [[0, 300, 0, 0]])
    columns = "size", "rate", "rate_low", "rate_high", "caveats"
    assert rows([release(1, None), later], *columns)[0] == (1, 1, None, None, None, None, None)
    interrupted = release(1, [[600, 0, 0, 0]], [Caveat.INTERRUPTED])
    assert rows([interrupted, later], *columns)[1] == (1, 1, 600, 0.5, None, None, "interrupted")
    assert rows([release(1, [[5, 0, 0, 0]]), later], "rate", "rate_high")[1] == (1, 1, None, None)


def test_releases_without_ages_are_refused():
    with pytest.raises(UsageError, match=r'"entry\.age" in `by`'):
        stream_dp.retention([stream_dp.rollup([release(1, [[1, 2, 3, 4]])], by=[])])


def test_users_add_up_over_the_fields_of_their_entry_but_not_over_windows():
    months = [release(month, [[1, 2, 3, 4], [10, 20, 30, 40]]) for month in (1, 2)]
    assert stream_dp.rollup(months[:1], by=["entry.age"]).stats["users"]["value"] == [11, 22, 33, 44]
    with pytest.raises(RollupError, match="`users` does not add up"):
        stream_dp.rollup(months)


def test_the_privacy_report_says_that_entries_outlast_periods():
    spec = make_spec(by=["entry.age", "entry.k"], keys={"entry.k": ["a"]}, entry={"ages": 2, "where": "x = 1"})
    report = privacy_report(spec)
    for said in ("first event where `x = 1`", "`0`, `1`, `2+`", "entry, its `k`, and", "grows with those periods"):
        assert said in report


@pytest.mark.parametrize(
    ("starts", "days", "age"),
    [
        (["2023-02-01", "2024-02-01"], [28, 29], 12),
        (["2023-02-15", "2024-02-15"], [28, 29], 12),
        (["2024-01-03", "2025-01-01"], [28, 28], 13),
    ],
)
def test_months_and_windows_of_four_weeks_are_each_numbered_by_their_own_length(starts, days, age):
    def dated(start, length):
        parts = NoisyParts({Kind.USERS: Noisy(np.full(15, 100.0), 1.0)}, "gaussian")
        times = {"start": f"{start}T00:00:00Z", "end": f"{np.datetime64(start) + length}T00:00:00Z"}
        stated = {"status": "published", "entry": {"ages": 14}, "keys": {"entry.age": [*map(str, range(14)), "14+"]}}
        return Release({"stream": "s", "metric": "m", **times, **stated, **write_content(["users"], parts)})

    assert max(stream_dp.retention(map(dated, starts, days))["age"].to_pylist()) == age
