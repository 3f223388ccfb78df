"""Which windows keep the cap on discovered keys that format 2 had."""

import json
import shutil
from pathlib import Path

import pytest

from stream_dp.privacy.bounding.open_windows import layouts_of
from tests.support.dumps import restore
from tests.support.services import START, Site, served_spec
from tests.support.specs import load_old_spec

FOLDER = Path(__file__).parents[2] / "fixtures" / "format-2-mid-period"


@pytest.mark.parametrize(("served_until", "first"), [(0, 5), (45, 6)])
def test_they_are_those_that_can_have_had_events_at_the_upgrade_and_stay_so(redis, tmp_path, served_until, first):
    """The upgrade is at 35 s, events may be 6 s ahead, windows are 10 s apart, and a rolling one has three steps."""
    restore(redis.client, json.loads((FOLDER / "stored.json").read_text()))
    redis.client.hset("stream-dp:stream:s", "served_until", (START + served_until) * 1000)
    site = Site(redis, shutil.copytree(FOLDER / "storage", tmp_path / "storage"))
    for site.seconds in (35, 70):
        with site.serve(load_old_spec(FOLDER / "spec.toml"), ingest_only=True) as served:
            layouts = layouts_of(served.stream.registration.counted)
        assert [layouts["spend"].closing(window).bounds.cap for window in (first - 1, first)] == [16, 1024]
        assert [layouts[label].old_cap_before for label in ("rolling", "amended@2")] == [first + 2, first]


def test_a_stream_or_a_metric_that_this_version_began_has_none(redis):
    site = Site(redis)
    for site.seconds, names in ((35, "a"), (70, "ab")):
        with site.serve(served_spec({name: {} for name in names})) as served:
            assert served.stream.registration.spec.old_cap_before == dict.fromkeys(names, 0)
