import pytest

from stream_dp.spec.metric import Metric
from stream_dp.spec.metric.decides import Decides, fields_that
from stream_dp.spec.revisions import revisions_of
from tests.support.specs import make_spec

SUM = {"stats": ["sum"], "value": "x", "range": [0, 9], "by": ["a"], "keys": {"a": ["1"]}, "bounds": "auto"}


def test_every_field_but_the_share_and_the_margin_is_pinned():
    assert Metric.model_fields.keys() - fields_that(Metric, Decides.PIN) == {"share", "margin"}


@pytest.mark.parametrize(
    ("change", "adds_up", "keeps_profile"),
    [
        ({"keys": {"a": ["1", "2"]}}, True, True),
        ({"keys": None, "discover": True}, True, False),
        ({"range": [0, 99]}, True, False),
        ({"other": "rest"}, False, True),
        ({"where": "x > 1"}, False, False),
        ({"fields": {"x": "y * 2"}}, False, False),
    ],
)
def test_an_amendment_decides_whether_releases_add_up_and_profiles_are_kept(change, adds_up, keeps_profile):
    before, after = revisions_of("m", [make_spec(**SUM), make_spec(**SUM | change)], [4])
    assert (before.windows, after.windows.start) == (range(4), 4)
    assert (after.comparable_since == 1, after.profiled_from == 0) == (adds_up, keeps_profile)
