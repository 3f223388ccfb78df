"""A ledger that an amendment stopped under format 2 goes on, with the events that it had logged meanwhile."""

import json
import runpy
from pathlib import Path

import pytest

from stream_dp.reports.verification import verify_budget
from tests.support.dumps import restore
from tests.support.services import Site

FOLDER = Path(__file__).parents[2] / "fixtures" / "format-2-stopped"


def test_it_recovers_by_being_served(redis):
    written, site = runpy.run_path(FOLDER / "write.py"), Site(redis)
    restore(redis.client, json.loads((FOLDER / "stored.json").read_text()))
    site.seconds = 41
    with site.serve(written["spec_with"](written["LISTED"])) as served:
        served.send(written["window"](4))
        site.seconds = 51
        sums = [release for release in served.releases(10) if release["metric"] == "sum"]
        assert verify_budget(served.ledger, "s")["problems"] == []
    assert [release.get("revision", 1) for release in sums] == [1, 1, 2, 2, 3]
    assert [release["stats"]["sum"]["value"] for release in sums[2:]] == [pytest.approx([300, 300], rel=0.02)] * 3
    assert redis.client.hget("stream-dp:ledger", "format") == b"3"
