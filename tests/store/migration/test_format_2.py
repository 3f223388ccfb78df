"""What format 2 stored, in Redis and in files, must open in every later version, and its period must go on."""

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

FOLDER = Path(__file__).parents[2] / "fixtures" / "format-2"
TOLD = json.loads((FOLDER / "told.json").read_text())


class QuarterNoise:
    """As when the fixture was written: every draw is a quarter of an event."""

    def draw(self, noise, scale, size):
        return np.full(size, 2**18, np.int64)


def make_receipts_recent(client):
    """A short receipt's twelfth byte is the minute in which it was written, on a dial of 255."""
    for key in client.keys("*:receipts:*"):
        for at in range(11, len(client.get(key).rstrip(b"\0")), 12):
            client.setrange(key, at, bytes([client.time()[0] // 60 % 255 + 1]))


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-2")
    with RedisProcess(folder / "redis") as redis:
        restore(redis.client, json.loads((FOLDER / "stored.json").read_text()))
        make_receipts_recent(redis.client)
        site = Site(redis, shutil.copytree(FOLDER / "storage", folder / "storage"))
        site.seconds = 25
        with site.serve(load_old_spec(FOLDER / "spec.toml"), shards=3, sampler=QuarterNoise()) as served:
            replies = {key: served.send(rows, key=key) for key, rows in TOLD["logged"].items()}
            served.send(TOLD["more"])
            site.seconds = 60
            releases = served.releases(len(TOLD["releases"] + TOLD["later"]))
            return {"replies": replies, "releases": releases, "verification": verify_budget(served.ledger, "s")}


def test_it_goes_on_with_the_releases_that_format_2_would_have_made(resumed):
    assert_goes_on(resumed["releases"], TOLD["releases"], TOLD["later"])


def test_retries_are_answered_from_its_receipts(resumed):
    assert resumed["replies"] == TOLD["replies"]


def test_its_releases_in_files_agree_with_its_charges(resumed):
    assert resumed["verification"].items() >= {"agrees": True, "releases": 48}.items()


@pytest.mark.parametrize(
    ("metric", "statistic", "expected"),
    [
        ("levels", "count", [40, 40, 40, 40, 40, 0]),
        ("amended", "count", [30, 30, 30, 10, 10, 0]),
        ("rolling", "users", [40, 50, 60, 60, 60, 50]),
        ("allowance", "count", [40, 40, 20, 20, 20, 0]),
    ],
)
def test_the_figures_are_those_of_the_events_that_were_sent(resumed, metric, statistic, expected):
    """Each of five windows has forty users, of whom ten are new."""
    own = [release.get("totals", [release])[-1] for release in resumed["releases"] if release["metric"] == metric]
    assert [round(level["stats"][statistic]["value"][0]) for level in own] == expected
