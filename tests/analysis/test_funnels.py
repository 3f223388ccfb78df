"""A funnel's intervals, and its way through every output."""

import csv
import io
import json

import numpy as np
import pytest

import stream_dp
from stream_dp import Release
from stream_dp.analysis.release_fields import write_content
from stream_dp.analysis.statistics.funnel import FUNNEL_STATS
from stream_dp.export.rows import rows_of
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Caveat, Noisy, NoisyParts
from tests.support.specs import UNSTATED, write_spec

SIGMA = 10.0


def release(furthest, day=1, noise="gaussian", caveats=()):
    own = {Kind.FURTHEST: frozenset(caveats)} if caveats else {}
    parts = NoisyParts({Kind.FURTHEST: Noisy(np.array(furthest, float), SIGMA)}, noise, caveats=own)
    start, end = (f"{np.datetime64('2023-12-31') + each}T00:00:00Z" for each in (day, day + 1))
    identity = {"stream": "s", "metric": "m", "start": start, "end": end, "status": "published", "noise": noise}
    keys = {"keys": {"k": list(map(str, range(len(furthest))))}, "steps": ["a", "b", "c"]}
    return Release(identity | keys | write_content(FUNNEL_STATS, parts))


def truth(furthest):
    one, two, three = sum(furthest), sum(furthest[1:]), furthest[2]
    return {
        "funnel": [one, two, three],
        "step_rate": [two / one, three / two],
        "overall_rate": [two / one, three / one],
    }


def coverage(columns, wanted):
    return ((np.array(columns["low"]) <= wanted) & (wanted <= np.array(columns["high"]))).mean(axis=0)


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize("furthest", [(6000, 3000, 1000), (60, 30, 10), (5, 2, 1), (900, 100, 0)])
def test_the_intervals_hold_the_truth_95_times_in_100(furthest, noise):
    random, shape = np.random.default_rng(0), (6000, 3)
    draws = random.normal(0, SIGMA, shape) if noise == "gaussian" else random.laplace(0, SIGMA / 2**0.5, shape)
    found = release(furthest + draws, noise=noise)
    for stat, wanted in truth(furthest).items():
        assert coverage(found.stats[stat], wanted).min() > 0.935
        if noise == "gaussian" and furthest[0] == 6000:
            assert coverage(found.stats[stat], wanted).max() < 0.965


def test_a_roll_up_adds_keys_and_windows_and_works_the_rates_out_anew():
    days = [release([[600, 300, 100], [50, 0, 50]], day) for day in (1, 2)]
    assert stream_dp.rollup(days[:1], by=[]).note is None
    total = stream_dp.rollup(days, by=[])
    for stat, wanted in truth((1300, 600, 300)).items():
        assert total.stats[stat]["value"] == [pytest.approx(wanted, abs=1e-6)]
    assert total.stats["funnel"]["high"][0] == pytest.approx([2200 + 67.9, 900 + 55.4, 300 + 39.2], abs=0.1)
    assert total.steps == ["a", "b", "c"] and "once for each window" in total.note


def test_estimates_are_closer_than_releases_and_flag_a_rate_that_falls():
    random, usual = np.random.default_rng(0), (300, 150, 150)
    days = [release(random.normal(usual if day < 40 else (300, 250, 50), SIGMA, (30, 3)), day) for day in range(41)]
    *_, steady, fallen = stream_dp.estimate(days)
    for stat, wanted in truth(usual).items():
        errors = [np.abs(np.array(each.stats[stat]["value"]) - wanted).mean() for each in (steady, days[-2])]
        assert errors[0] < 0.6 * errors[1] and coverage(steady.stats[stat], wanted).min() >= 0.9
        assert not any(steady.stats[stat]["change"]) and set(fallen.stats[stat]["change"]) == {-1}
    assert rows_of(fallen)["step_rate_change"][0].as_py() == -1


def test_under_a_caveat_only_the_ends_that_still_hold_are_given():
    cut, away = (release([[600, 300, 100]], caveats=[each]).stats for each in (Caveat.CUT, Caveat.INTERRUPTED))
    assert cut["funnel"]["high"] == away["funnel"]["high"] == [[None] * 3]
    assert (cut["step_rate"]["low"], cut["step_rate"]["high"]) == ([[0, 0]], [[1, 1]])
    assert away["step_rate"]["caveats"] == ["interrupted"]


def test_arrow_has_a_list_for_each_key():
    [row] = release([[600, 300, 100]]).to_arrow().to_pylist()
    assert {stat: row[stat] for stat in FUNNEL_STATS} == truth((600, 300, 100))


@pytest.fixture
def shop(cli, tmp_path):
    def run(last_step, *options):
        steps = {"steps": ["event = 'view'", last_step], "stats": ["funnel"]}
        spec = write_spec(tmp_path / "s.toml", budget={"epsilon": 1e9}, **UNSTATED | steps)
        rows = [(user, "view", 1) for user in range(40)] + [(user, "buy", 2 * (user < 10)) for user in range(20)]
        lines = (json.dumps({"user": user, "event": event, "time": f"2024-01-01T0{at}:00"}) for user, event, at in rows)
        (tmp_path / "e.ndjson").write_text("\n".join(lines))
        return cli("run", spec, "e.ndjson", "--from", "2024-01-01", "--to", "2024-01-02", "--state", "memory", *options)

    return run


def test_the_terminal_and_csv_have_a_row_for_each_step(shop):
    table = shop("event = 'buy'", "--format", "table").out
    assert "2. event = 'buy' 10 ± 0.0 25.0% [25.0%, 25.0%] 25.0% [25.0%, 25.0%]" in " ".join(table.split())
    rows = csv.DictReader(io.StringIO(shop("event = 'buy'", "--format", "csv").out))
    assert [(row["stat"], row["index"], round(float(row["value"]), 2)) for row in rows] == [
        ("funnel", "1", 40),
        ("funnel", "2", 10),
        ("step_rate", "2", 0.25),
        ("overall_rate", "2", 0.25),
    ]


def test_a_misspelt_step_stops_a_first_run(shop):
    result = shop("event = 'Buy'")
    assert result.code and "no row meets steps[2]: the input has 'buy' where the spec lists 'Buy'" in " ".join(
        result.err.split()
    )
