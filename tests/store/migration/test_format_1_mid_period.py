"""A period that format 1 began must go on in every later version, with each user's spend and all earlier noise."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.dumps import restore
from tests.support.services import Site
from tests.support.specs import load_old_spec

FOLDER = Path(__file__).parents[2] / "fixtures" / "format-1-mid-period"
TOLD = json.loads((FOLDER / "told.json").read_text())


class QuarterNoise:
    """As when the fixture was written: every draw is a quarter of an event."""

    def draw(self, noise, scale, size):
        return np.full(size, 2**18, np.int64)


@pytest.fixture
def releases(redis):
    restore(redis.client, json.loads((FOLDER / "stored.json").read_text()))
    site = Site(redis)
    site.seconds = 15
    with site.serve(load_old_spec(FOLDER / "spec.toml"), shards=3, sampler=QuarterNoise()) as served:
        assert served.send(TOLD["logged"], key="retried") == TOLD["reply"]
        served.send(TOLD["more"])
        site.seconds = 45
        return served.releases(20)


def test_it_goes_on_with_the_releases_that_format_1_would_have_made(releases):
    assert releases == TOLD["releases"] + TOLD["later"]


def test_a_user_with_an_upper_case_uuid_gets_only_the_rest_of_their_allowance(releases):
    paid = [release["stats"]["count"]["value"][1] for release in releases if release["metric"] == "allowance"]
    assert paid == pytest.approx([1.25, 1.25, 0.25, 0.25], abs=0.01)
