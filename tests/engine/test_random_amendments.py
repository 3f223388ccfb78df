"""However a metric is amended, every window of every metric gets its release, and the ledger verifies."""

import random

import pytest

import stream_dp
from stream_dp.errors import SpecError
from stream_dp.reports.verification import verify_budget
from tests.support.services import START
from tests.support.specs import make_spec

VALUE = {"value": "x", "range": [0, 10]}
# For each part of a metric, its choices. Some combinations are no valid spec, and are drawn again.
PARTS = {
    "keys": [
        {},
        {"by": ["a"], "keys": {"a": ["0", "1"]}},
        {"by": ["a"], "keys": {"a": ["1", "2", "0"]}, "other": "rest"},
        {"by": ["a"], "discover": True},
        {"by": ["a"], "discover": True, "remember": True},
        {"by": ["a", "b"], "discover": True, "totals": [["a"], []]},
        {"by": ["a", "b"], "keys": {"a": ["0", "1"]}, "discover": ["b"], "totals": [["a"]]},
        {"by": ["tags"], "each": "tags", "discover": True},
    ],
    "measure": [
        {"stats": ["count"]},
        {"stats": ["users"]},
        {"stats": ["sum"], **VALUE},
        {"stats": ["sum"], "value": "y", "range": [-5, 5]},
        {"stats": ["mean", "variance"], **VALUE},
        {"stats": ["median", "users"], "buckets": 4, **VALUE},
        {"stats": ["mean"], "per_user": "max", **VALUE},
        {"stats": ["sum"], "value": "vector", "dimensions": 2, "max_norm": 2},
    ],
    "rows": [{}, {"where": {"b": ["0"]}}, {"where": "x > 2"}],
    "spending": [*[{"bounds": "auto"}] * 5, {"max_keys": 2}, {"max_windows": 2}, {"cumulative": True}],
}


def specs(seed, count):
    """Each differs from the one before in a part or two of each of its three metrics."""
    chance, found = random.Random(seed), []
    chosen = {name: {part: chance.choice(choices) for part, choices in PARTS.items()} for name in "pqr"}

    def spec_of(metrics):
        tables = {
            name: {"window": "10s", **{k: v for part in own.values() for k, v in part.items()}}
            for name, own in metrics.items()
        }
        return make_spec(tables, {"grace": "0s", "max_ahead": "1s"}, {"period": "60s", "renew": True, "epsilon": 1000})

    while len(found) < count:
        for name in chosen:
            while True:
                changed = chosen[name] | {part: chance.choice(PARTS[part]) for part in chance.choices(list(PARTS), k=2)}
                try:
                    spec_of({name: changed})
                except SpecError:
                    continue
                chosen[name] = changed
                break
        found.append(spec_of(chosen))
    return found


def rows_in(window):
    cells = {"time": START + 10 * window + 1, "vector": [1, 0.5], "y": -1}
    return [cells | {"user": u, "a": u % 3, "b": u % 2, "x": u % 10, "tags": ["t", u % 2]} for u in range(60)]


def check(releases, windows, ledger):
    assert [release["status"] for release in releases] == ["published"] * 3 * windows
    assert max(release.get("revision", 1) for release in releases) > 3
    assert verify_budget(ledger, "s")["problems"] == []


@pytest.mark.parametrize("seed", range(6))
def test_in_run(redis, ledger, seed):
    releases = []
    for step, spec in enumerate(specs(seed, 8)):
        start, end = (f"2024-01-01T00:{second // 60:02}:{second % 60:02}Z" for second in (20 * step, 20 * step + 20))
        rows, options = rows_in(2 * step) + rows_in(2 * step + 1), {"new_budget": True, "amend": True, "ray": "none"}
        releases += stream_dp.run(spec, rows, start=start, end=end, redis=redis.url, shards=1 + step % 3, **options)
    check([release.to_dict() for release in releases], 16, ledger)


@pytest.mark.parametrize("seed", range(10, 13))
def test_in_serve(site, ledger, seed):
    for step, spec in enumerate(specs(seed, 7)):
        with site.serve(spec, amend=True, shards=1 + step % 3) as served:
            for window in (2 * step, 2 * step + 1):
                site.seconds = 10 * window + 2
                assert served.insist(rows_in(window), str(window))["accepted"] == 60
            site.seconds += 8.5
            releases = served.releases(6 * step + 6)
    check(releases, 14, ledger)
