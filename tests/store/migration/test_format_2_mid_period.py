"""A period that format 2 began must go on, with the same users, credit, remembered keys and revisions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from stream_dp.reports.verification import verify_budget
from tests.support.dumps import assert_goes_on, restore
from tests.support.processes import RedisProcess
from tests.support.services import Site
from tests.support.specs import load_old_spec

FOLDER = Path(__file__).parents[2] / "fixtures" / "format-2-mid-period"
TOLD = json.loads((FOLDER / "told.json").read_text())


class SameNoise:
    """As when the fixture was written: every draw is the same."""

    def draw(self, noise, scale, size):
        return np.full(size, -(2**10), np.int64)


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-2-mid-period")
    with RedisProcess(folder / "redis") as redis:
        restore(redis.client, json.loads((FOLDER / "stored.json").read_text()))
        site = Site(redis, shutil.copytree(FOLDER / "storage", folder / "storage"))
        site.seconds = 35
        with site.serve(load_old_spec(FOLDER / "spec.toml"), shards=3, sampler=SameNoise()) as served:
            for number, rows in enumerate(TOLD["more"], 4):
                site.seconds = 10 * number
                served.send(rows)
            site.seconds = 60
            releases = served.releases(len(TOLD["releases"] + TOLD["later"]))
            return {"releases": releases, "verification": verify_budget(served.ledger, "s")}


def test_it_goes_on_with_the_releases_that_format_2_would_have_made(resumed):
    assert_goes_on(resumed["releases"], TOLD["releases"], TOLD["later"])
    for found, told in zip(resumed["releases"][len(TOLD["releases"]) :], TOLD["later"], strict=True):
        for name in told["stats"].keys() - {"mean"}:
            assert found["stats"][name]["value"] == pytest.approx(told["stats"][name]["value"], rel=0.05, abs=1)


def test_automatic_bounds_go_on_with_their_credit(resumed):
    for metric in ("spend", "rolling", "amended"):
        own = [release["bounds"] for release in resumed["releases"] if release["metric"] == metric]
        assert ["checks" in bounds for bounds in own] == [False] * 3 + [True] * 3
        assert [bounds["credit"] for bounds in own] == sorted({bounds["credit"] for bounds in own})


def test_its_releases_agree_with_its_charges(resumed):
    assert resumed["verification"].items() >= {"agrees": True, "releases": 24}.items()


@pytest.mark.parametrize(
    ("metric", "statistic", "expected"),
    [("rolling", "users", [40, 50, 60, 60, 60, 60]), ("allowance", "count", [40, 40, 20, 20, 20, 20])],
)
def test_users_whose_ids_are_derived_stay_the_same_users(resumed, metric, statistic, expected):
    """Each window has forty users, of whom ten are new."""
    own = [release for release in resumed["releases"] if release["metric"] == metric]
    assert [round(release["stats"][statistic]["value"][0]) for release in own] == expected


def test_a_key_that_only_the_first_window_had_is_still_remembered(resumed):
    last = [release for release in resumed["releases"] if release["metric"] == "spend"][-1]
    assert last["keys"] == {"section": ["help", "once", "shop"]}
