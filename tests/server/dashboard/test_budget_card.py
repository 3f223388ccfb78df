"""The headline, the meter and the chart of a budget must tell one story."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from stream_dp.server.access import Access
from stream_dp.server.listener import Listener
from stream_dp.spec.load import load_spec
from tests.server.dashboard.helpers import visit
from tests.support.ledgers import Term
from tests.support.services import served_spec
from tests.support.specs import document
from tests.support.stepped import stepped

pytestmark = pytest.mark.long


def corners(page, line):
    """The points of a line of the burn-down, as fractions of the period and of the budget."""
    chart = page.locator(".budget .chart")
    [past, future] = (
        [tuple(map(float, point.split(","))) for point in chart.locator(name).get_attribute("points").split()]
        for name in ("polyline >> nth=0", "polyline >> nth=1")
    )
    (left, top), right = past[0], future[-1][0]
    bottom = float(chart.locator(".baseline").get_attribute("y1"))
    points = {"past": past, "future": future}[line]
    return [((x - left) / (right - left), (bottom - y) / (bottom - top)) for x, y in points]


def near(*point):
    return pytest.approx(point, abs=0.003)


@contextmanager
def listening_for(service, spec):
    """With the tokens that the spec names."""
    listener = Listener(Access.from_environment({"STREAM_DP_ADMIN_TOKENS": "admin"}, [spec]), "127.0.0.1", 0)
    with listener.serve(service.served.service):
        yield listener.url


def test_a_team_sees_what_the_others_spent_in_the_meter_and_the_chart(redis, page, tmp_path):
    def team(name, share, **more):
        metrics, budget = {"m": {"window": "10s", "share": share}}, {"name": "b", "period": "100s"}
        return load_spec(document(metrics, {"name": name, "grace": "0s"}, budget) | more)

    (tokens := tmp_path / "tokens").write_text("ours\n")
    ours = team("s", 0.2, access={"read_tokens_file": str(tokens)})
    with stepped(redis, ours) as service, listening_for(service, ours) as url:
        Term(service.served.ledger, team("secret", 0.8)).statuses(range(5))
        service.close_until(50, 5)
        page.goto(f"{url}#token=ours")
        expect(page.locator(".left-over")).to_have_text("50% left")
        expect(page.locator(".spenders tbody tr")).to_contain_text(["m10%", "other streams40%"])
        widths = [each.bounding_box()["width"] for each in page.locator(".meter, .meter span").all()]
        assert [width / widths[0] for width in widths] == near(1, 0.1, 0.4)
        expect(page.locator(".budget polyline")).to_have_count(2)
        assert (corners(page, "past")[-1], corners(page, "future")[-1]) == (near(0.5, 0.5), near(1, 0.4))
        assert "secret" not in page.content()
        assert "ours" not in page.url


def test_the_projection_starts_at_the_first_window_that_is_served(redis, page):
    with stepped(redis, served_spec(), seconds=600) as service, service.listening() as http:
        service.served.reach("leading")
        page.goto(str(http.base_url))
        expect(page.locator(".budget polyline")).to_have_count(2)
        future = corners(page, "future")
        assert (future[0], future[-1]) == (near(0.6, 1), near(1, 0.6))

        service.close_until(700, 10)
        expect(page.locator(".left-over")).to_have_text("90% left")
        expect(page.locator(".rules")).to_be_visible()
        past = corners(page, "past")
        assert all(left == pytest.approx(1) for time, left in past if time < 0.601)
        assert near(0.6, 1) in past


def test_a_share_that_was_raised_runs_out_at_its_next_withheld_window(redis, page):
    def spec(share):
        return served_spec({"m": {"epsilon": 0.125, "share": share}}, epsilon=1, delta=0)

    with stepped(redis, spec(0.25)) as service:
        service.close_until(40, 4)
    with stepped(redis, spec(0.375), seconds=40) as service, service.listening() as http:
        assert "".join(each["status"][0] for each in service.close_until(80, 8)) == "ppwwpwww"
        visit(page, http, seconds=80)
        expect(page.locator(".verdict")).to_contain_text("Windows are withheld from 1 Jan 2024, 00:00:50 UTC")
        expect(page.locator(".spenders tbody td").last).to_have_text("1 Jan 2024, 00:00:50 UTC")
        page.unroute_all(behavior="wait")
