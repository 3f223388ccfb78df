"""What is left of each interval under a caveat, in releases and in roll-ups."""

import csv
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_dp import estimate, rollup
from stream_dp.analysis.release_fields import read_content
from stream_dp.cli.output import OutputFormat, Printer
from stream_dp.cli.parquet_output import ParquetPrinter
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Caveat, Noisy, NoisyParts
from stream_dp.release_csv import csv_header, csv_rows
from stream_dp.server.prometheus.exposition import Page
from stream_dp.server.prometheus.latest import add_releases
from tests.analysis.caveated import VALUES, caveated, release_from

UNKNOWN = [None, None]
PLAIN = caveated().stats


def ends(release, stat):
    return release.stats[stat]["low"], release.stats[stat]["high"]


def table(release, capsys):
    Printer(OutputFormat.TABLE).print(release)
    return capsys.readouterr().out


def test_a_release_without_caveats_does_not_mention_them():
    assert (caveated().caveats, "caveats" in caveated().to_json()) == ([], False)


@pytest.mark.parametrize("caveats", [["cut"], ["unprofiled"], ["cut", "interrupted"]])
def test_bounding_that_went_wrong_leaves_only_the_lower_limits_of_counts(caveats):
    release = caveated(*caveats)
    assert release.caveats == caveats
    assert all(each["caveats"] == caveats for each in (*release.stats.values(), *release.parts.values()))
    assert [each["value"] for each in release.stats.values()] == [each["value"] for each in PLAIN.values()]
    assert ends(release, "count") == (pytest.approx([980.4, 480.4], abs=0.02), UNKNOWN)
    assert ends(release, "users") == (PLAIN["users"]["low"], UNKNOWN)
    assert ends(release, "histogram") == (PLAIN["histogram"]["low"], [UNKNOWN, UNKNOWN])
    assert ends(release, "sum") == (UNKNOWN, UNKNOWN)
    assert ends(release, "mean") == ends(release, "median") == ([0, 0], [10, 10])
    assert ends(release, "variance") == ([0, 0], [25, 25])


def test_an_outage_takes_the_upper_limits_of_counts_and_sums():
    release = caveated("interrupted")
    for stat in ("count", "users", "sum"):
        assert ends(release, stat) == (PLAIN[stat]["low"], UNKNOWN)
    for stat in ("mean", "variance", "median"):
        assert release.stats[stat] == PLAIN[stat] | {"caveats": ["interrupted"]}
    assert ends(caveated("interrupted", bounds=(-1.0, 10.0)), "sum") == (UNKNOWN, UNKNOWN)


@pytest.mark.parametrize(
    ("parts", "affected"),
    [
        (VALUES, {"sum", "mean", "variance"}),
        ([Kind.CENTRED_SQUARES], {"variance"}),
        ([Kind.COUNT], {"count", "sum", "mean", "variance"}),
        ([Kind.USERS], {"users"}),
        ([Kind.HISTOGRAM], {"histogram", "median"}),
    ],
)
def test_a_statistic_has_the_caveats_of_the_parts_that_it_is_made_from(parts, affected):
    release = caveated("cut", of=parts)
    assert {stat for stat, columns in release.stats.items() if columns != PLAIN[stat]} == affected
    assert read_content(release).caveats == dict.fromkeys(parts, frozenset([Caveat.CUT]))
    assert read_content(caveated("cut", of=parts, stats=["mean"])).caveats == read_content(release).caveats


def test_a_vector_has_a_missing_end_for_each_entry():
    parts = {Kind.USERS: Noisy(np.array([90.0]), 1.0), Kind.VECTOR: Noisy(np.array([[10.0, 20.0]]), 1.0)}
    noisy = NoisyParts(parts, "gaussian", (-3.0, 3.0), caveats={Kind.VECTOR: frozenset([Caveat.CUT])})
    release = release_from(noisy, ["sum", "mean"], keys=["a"], dimensions=2)
    assert (ends(release, "sum"), ends(release, "mean")) == (([UNKNOWN], [UNKNOWN]), ([[-3, -3]], [[3, 3]]))
    assert read_content(release).caveats == noisy.caveats


def test_a_rollup_inherits_the_caveats_of_any_window_and_being_a_trial():
    days = [caveated(), caveated("cut", of=VALUES, day=1, trial=True), caveated(day=2)]
    rolled = rollup(days, by=[], stats=["count", "sum"])
    assert (rolled.caveats, rolled.trial, ends(rolled, "sum")) == (["cut"], True, ([None], [None]))
    assert rolled.stats["count"]["high"] == [pytest.approx(4500 + 19.6 * 6**0.5, abs=0.1)]
    again = rollup([rollup(days, stats=["count"]), caveated("interrupted", day=3)], stats=["count"])
    assert (again.caveats, again.stats["count"]["caveats"]) == (["cut", "interrupted"], ["interrupted"])
    assert not rollup(days[::2], stats=["count"]).trial


def test_what_a_rollup_kept_is_a_fraction_of_all_its_events_and_not_of_its_windows():
    def day(number, count, kept):
        noisy = NoisyParts(
            {Kind.COUNT: Noisy(np.array([count], float), 1.0)}, "gaussian", (-1, 1), (), True, None, kept
        )
        return release_from(noisy, ["count"], number, ["a"])

    days = [day(0, 50_000, 0.5), *(day(number, 1000, 1.0) for number in range(1, 10))]
    assert rollup(days).kept == pytest.approx(59_000 / 109_000, abs=1e-4)


def test_a_table_gives_limits_and_explains_them(capsys):
    title, _, first, _, explanation, *_ = table(caveated("cut", trial=True), capsys).splitlines()
    assert title.endswith("  trial")
    assert " ".join(first.split()).startswith("a at least 980 at least 780 5,000 [?, ?] 5.0 [0.0, 10.0]")
    assert "at least 480 | 480" in first
    assert explanation.startswith("  cut (count, users, sum, mean, variance, histogram, median): bounding took")


def test_a_table_says_when_bounding_kept_little(capsys):
    assert "bounding kept about 89% of events" in table(caveated(kept=0.899), capsys)
    assert "kept" not in table(caveated(kept=0.9), capsys)


def test_csv_and_arrow_carry_the_caveats_and_what_was_kept():
    release = caveated("cut", of=VALUES, stats=["count", "sum"], kept=0.7)
    count, total, *_ = csv.DictReader((csv_header(["k"]) + csv_rows(release, ["k"])).splitlines())
    assert (count["kept"], count["caveats"], float(count["high"]) > 1000) == ("0.7", "", True)
    assert [total[name] for name in ("low", "high", "kept", "caveats")] == ["", "", "0.7", "cut"]
    rows = pa.concat_tables([release.to_arrow(), caveated(stats=["count", "sum"]).to_arrow()]).to_pylist()
    assert [(row["caveats"], row["sum_kept"], row["sum_high"] is None) for row in rows[::2]] == [
        ("cut", 0.7, True),
        (None, 0.99, False),
    ]


def test_prometheus_has_no_series_for_an_unknown_end_and_one_for_the_caveat():
    add_releases(page := Page(), [caveated("cut", stats=["count"], kept=0.7).to_json().encode()], 100)
    text = page.encode().decode()
    assert ("release_low" in text, "release_high" in text) == (True, False)
    assert 'stream_dp_release_caveat{caveat="cut",metric="m",stat="count",stream="shop"} 1.0' in text
    assert 'stream_dp_release_kept{metric="m",stream="shop"} 0.7' in text


@pytest.mark.parametrize("trial", [True, False])
def test_every_output_of_a_trial_says_so_and_no_other_does(trial, capsys):
    released = caveated(stats=["count"], **({"trial": True} if trial else {}))
    for release in (released, *estimate([released]), rollup([released])):
        Printer(OutputFormat.CSV).print(release)
        rows = csv.DictReader(capsys.readouterr().out.splitlines())
        assert [row.get("trial") for row in rows] == ["true" if trial else None] * 2
        assert [row.get("trial") for row in release.to_arrow().to_pylist()] == [trial or None] * 2
        add_releases(page := Page(), [release.to_json().encode()], 100)
        assert (b"release_trial{" in page.encode(), "trial" in table(release, capsys)) == (trial, trial)


def test_the_parquet_of_a_run_carries_caveats_what_was_kept_and_being_a_trial(capsysbinary):
    printer = ParquetPrinter()
    printer.print(caveated(trial=True))
    printer.print(caveated("cut", day=1, kept=0.5, trial=True))
    printer.finish()
    rows = pq.read_table(pa.BufferReader(capsysbinary.readouterr().out)).to_pylist()[::2]
    assert [(row["caveats"], row["count_kept"], row["count_high"] is None, row["trial"]) for row in rows] == [
        (None, 0.99, False, True),
        ("cut", 0.5, True, True),
    ]


@pytest.mark.parametrize(("per_user", "has_low"), [("max", True), ("sum", False), ("min", False)])
def test_an_outage_leaves_nothing_known_of_a_users_own_value(per_user, has_low):
    noisy = replace(read_content(caveated("interrupted")), per_user=per_user)
    release = release_from(noisy, ["sum", "mean", "histogram"])
    assert ends(release, "mean") == ([0, 0], [10, 10])
    assert ends(release, "histogram") == ([[0, 0]] * 2, [UNKNOWN] * 2)
    assert (ends(release, "sum")[0] != UNKNOWN) == has_low
