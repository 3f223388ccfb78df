"""Formats 1 and 2 pinned bounds of 1 for a metric that stated none."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from stream_dp.errors import DefinitionChangedError, SpecError
from stream_dp.reports.verification import verify_budget
from stream_dp.spec.load import load_spec
from tests.support.dumps import restore
from tests.support.ledgers import everything
from tests.support.services import START, Site
from tests.support.specs import load_old_spec

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(params=[("format-1-mid-period", "pages", "max_keys"), ("format-2", "amended", "max_keys max_events")])
def old(request, redis, tmp_path):
    """The site, its spec with the lines that the loader asks for, and the metric that states no bounds."""
    folder, metric, bounds = FIXTURES / request.param[0], *request.param[1:]
    restore(redis.client, json.loads((folder / "stored.json").read_text()))
    storage = [shutil.copytree(folder / "storage", tmp_path / "storage")] if (folder / "storage").exists() else []
    site, document = Site(redis, *storage), tomllib.loads((folder / "spec.toml").read_text())
    site.seconds = 25
    for _ in document["metrics"]:
        try:
            load_spec(document)
        except SpecError as error:
            add_lines(document["metrics"][re.search(r"metrics\.(\w+)", str(error))[1]], error)
    return site, document, metric, bounds.split(), load_old_spec(folder / "spec.toml")


def add_lines(table, error):
    table.update(tomllib.loads("\n".join(re.findall("`(.*?)`", str(error)))))


def test_the_error_has_the_lines_with_which_the_metric_goes_on_as_it_was(old):
    site, document, metric, bounds, as_it_was = old
    before = everything(site.redis.client)
    lines = " and ".join(f"`{bound} = 1`" for bound in bounds)
    with (
        pytest.raises(DefinitionChangedError, match=rf"add {lines} to \[metrics.{metric}\]. Or pass --amend") as error,
        site.serve(load_spec(document)),
    ):
        pass
    assert everything(site.redis.client) == before
    add_lines(document["metrics"][metric], error.value)
    assert dict(load_spec(document).metrics) == dict(as_it_was.metrics)
    with site.serve(load_spec(document), ingest_only=True) as served:
        assert verify_budget(served.ledger, "s")["agrees"]


def test_amending_makes_later_windows_automatic(old):
    site, document, metric, _, _ = old
    # The amendment begins after the clock plus `max_ahead`, which is five minutes unless it is stated.
    site.seconds, windows = 20, 6 if "max_ahead" in document["stream"] else 34
    with site.serve(load_spec(document), amend=True) as served:
        served.send([{"user": "u", "time": START + 21, "plan": "paid", "page": "/"}])
    site.seconds = 10 * windows
    with site.serve(load_spec(document)) as served:
        own = [each for each in served.releases(windows * len(document["metrics"])) if each["metric"] == metric]
        assert verify_budget(served.ledger, "s")["agrees"]
    assert {each["status"] for each in own} == {"published"}
    assert ["bounds" in each for each in (own[0], own[2], own[-1])] == [False, False, True]
