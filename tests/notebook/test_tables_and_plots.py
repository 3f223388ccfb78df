"""Releases in a notebook: as one table, as HTML and as charts."""

from types import SimpleNamespace
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import stream_dp
from stream_dp import Release
from tests.analysis.caveated import caveated
from tests.support.series import count_releases

ODD = ["<b>x</b>", r"$\frac$", "_007"]
BY = {"by": ["a", "level"], "keys": {"a": ODD, "level": ["x", "y"]}, "totals": [["a"], []]}
SPEC = {
    "stream": {"name": "s", "user": "user", "time": "time"},
    "budget": {"epsilon": 1e9, "delta": 1e-6, "start": "2024-01-01", "period": "60w"},
    "metrics": {
        "m": {"window": "4w", "stats": ["count"], "max_keys": 1, "max_events": 1, **BY},
        "funnel": {"window": "4w", "steps": ["level = 'x'", "level = 'x'"], "stats": ["funnel"]},
        "back": {"window": "4w", "entry": {"ages": 3}, "by": ["entry.age"], "stats": ["users"]},
    },
}


@pytest.fixture(scope="module")
def releases():
    """Sixty users in each of 14 windows, of whom half are new."""
    rows = [
        {"user": user, "time": 1704067200 + window * 28 * 86400, "a": ODD[user % 3], "level": "xy"[user % 2]}
        for window in range(14)
        for user in range(30 * window, 30 * window + 60)
    ]
    found = stream_dp.run(SPEC, rows, start="2024-01-01", end="2025-01-27", state="memory", ray="none")
    return {name: [each for each in found if each.metric == name] for name in SPEC["metrics"]}


def test_no_column_of_the_table_adds_keys_to_their_totals(releases):
    table = stream_dp.to_table(releases["m"]).to_pandas()
    assert list(table[["count", "total_by_a_count", "total_count"]].sum()) == pytest.approx([14 * 60] * 3, abs=1)
    assert table["level"].value_counts().to_dict() == {"a, level": 14 * 6, "a": 14 * 3, "total": 14}
    assert set(table["key_level"].dropna()) == {"x", "y"}


def test_one_level_can_be_had_with_plain_names(releases):
    table = stream_dp.to_table(releases["m"][:1], by=["a"])
    assert (table["a"].to_pylist(), table["count"].to_pylist()) == (ODD, pytest.approx([20] * 3, abs=0.1))
    with pytest.raises(stream_dp.UsageError, match="no release has a level by"):
        stream_dp.to_table(releases["m"], by=["level"])


def test_the_table_keeps_caveats_withheld_windows_and_metrics_of_other_shapes(releases):
    identity = {name: releases["m"][0].to_dict()[name] for name in ("stream", "metric", "start", "end")}
    withheld = Release(identity | {"status": "withheld", "reason": "spent"})
    rows = stream_dp.to_table([caveated("cut", kept=0.5), withheld, releases["funnel"][0]]).to_pylist()
    assert (rows[0]["caveats"], rows[0]["kept"], rows[0]["count_high"]) == ("cut", 0.5, None)
    assert (rows[2]["status"], rows[2]["count"]) == ("withheld", None)
    assert rows[3]["funnel"] == pytest.approx([30, 0], abs=0.1)
    assert stream_dp.to_table([]).num_rows == 0


def cells(shown):
    return [cell.text for cell in ElementTree.fromstring(shown._repr_html_()).iter("td")]


def test_a_release_and_a_plan_show_as_tables_whose_keys_are_text(releases):
    assert cells(releases["m"][0])[:18:6] == ODD
    assert "at least 980" in cells(caveated("cut"))
    assert cells(stream_dp.plan(SPEC))[:3] == ["m", "count", "33.3%"]


def texts(figure):
    assert figure._repr_png_().startswith(b"\x89PNG")
    return [each.get_text() for each in figure.findobj(lambda artist: hasattr(artist, "get_text"))]


def test_a_series_has_a_line_and_a_band_for_each_key_and_its_names_stay_text(releases):
    figure = stream_dp.plot(releases["m"])
    [axes] = figure.axes
    assert {f"{a}, x" for a in ODD} <= set(texts(figure))
    assert np.array([line.get_ydata() for line in axes.lines]) == pytest.approx(np.full((6, 14), 10), abs=0.1)
    assert len(axes.collections) == 6


def test_a_series_marks_changes_and_draws_no_band_under_a_caveat():
    stepped = stream_dp.estimate(count_releases(np.repeat([[100.0], [200.0]], 20, axis=0)))
    assert "a rise" in texts(stream_dp.plot(stepped))
    figure = stream_dp.plot([caveated(day=0), caveated("cut", day=1), caveated(day=2)], stats=["count"])
    assert "under a caveat" in texts(figure)
    assert np.isnan(figure.axes[0].lines[0].get_ydata()).tolist() == [False, True, False]


def test_a_funnel_is_bars_and_cohorts_are_a_table_of_rates(releases):
    funnel, cohorts = stream_dp.plot(releases["funnel"] + releases["back"]).axes
    assert [bar.get_height() for bar in funnel.patches] == pytest.approx([30, 0], abs=0.1)
    rates = cohorts.images[0].get_array()
    assert rates[1:-2, 1:].tolist() == [pytest.approx([1, 0], abs=0.01)] * 11


@pytest.mark.parametrize(
    ("choice", "said"), [({"keys": ["z"]}, "has the key 'z'"), ({"stats": ["sum"]}, "0 statistics")]
)
def test_nothing_to_draw_is_an_error_that_says_so(releases, choice, said):
    with pytest.raises(stream_dp.UsageError, match=said):
        stream_dp.plot(releases["m"], **choice)


def test_a_comparison_shows_as_a_table_and_other_arrow_tables_as_before():
    table = {"window": "4w", "by": ["a"], "keys": {"a": ODD}, "value": "x", "per_user": "max", "range": [0, 1]}
    spec = SPEC | {"metrics": {"m": table | {"stats": ["mean"], "max_keys": 1}}}
    rows = [{"user": user, "time": "2024-01-01", "a": ODD[user % 3], "x": user % 2} for user in range(600)]
    [release] = stream_dp.run(spec, rows, start="2024-01-01", end="2024-01-29", state="memory", ray="none")
    shell = SimpleNamespace(display_formatter=DisplayFormatter())
    with mock.patch("IPython.get_ipython", lambda: shell):
        comparison = stream_dp.compare(release, control="_007")
    shown, other = (shell.display_formatter.format(each)[0] for each in (comparison, release.to_arrow()))
    assert [row[2].text for row in ElementTree.fromstring(shown["text/html"]).find("table/tbody")] == ODD[:2]
    assert "text/html" not in other
