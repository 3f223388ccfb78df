"""Estimates, a metric's own view, and what the charts and filters must get right. All against the real service."""

import re

import pytest
from playwright.sync_api import expect

import stream_dp
from tests.server.dashboard.helpers import card_of, rows
from tests.support.processes import RedisProcess, free_port
from tests.support.services import START, events, served_spec
from tests.support.specs import NoNoise, make_spec
from tests.support.stepped import stepped

pytestmark = pytest.mark.long

DAY = 86_400


def test_estimates_come_first_a_change_is_flagged_and_the_releases_are_a_click_away(redis, page):
    spec = served_spec({"m": {"max_events": 1}})
    with stepped(redis, spec) as service, service.listening() as http:
        for window, count in enumerate([100] * 8 + [104, 0]):
            service.send([*events(count, 10 * window + 1), {"time": START}])
        service.close_until(100, 10)
        page.goto(str(http.base_url))
        card = card_of(page)
        expect(card.locator(".when")).to_have_text("1 Jan 2024, 00:01:30 to 00:01:40 UTCestimated")
        expect(card.locator(".tag.change")).to_have_text("▼ down")
        expect(card.locator(".flag")).to_have_count(1)
        expect(card.locator(".speck")).to_have_count(10)
        card.locator(".chart").press("ArrowLeft")
        expect(card.locator("tbody strong")).to_have_text(re.compile(r"^10[0-2](\.\d)?$"))

        page.get_by_role("button", name="As released").click()
        expect(card.locator("tbody strong")).to_have_text("104")
        expect(card.locator(".when")).to_contain_text("as released")
        expect(card.locator(".flag, .speck")).to_have_count(0)


def test_a_view_reaches_old_windows_totals_and_a_roll_up_and_its_address_brings_it_back(redis, page, monkeypatch):
    keys = {"city": ["Zürich", "Łódź"], "os": ["ios", "web"]}
    metric = {"window": "1d", "by": list(keys), "keys": keys, "totals": [["city"], []]}
    spec = make_spec({"m": metric}, {"grace": "0s", "timezone": "America/New_York"}, {"period": "200d", "epsilon": 1e6})
    table = []
    for day in range(3):
        at = day * DAY + 6 * 3600
        table += [*rows(10 + day, at, city="Zürich", os="ios"), *rows(50, at, 100, city="Łódź", os="web")]
    monkeypatch.setattr("stream_dp.engine.run.job.ExactSampler", lambda *_: NoNoise())
    stream_dp.run(spec, table, start="2024-01-01", end="2024-05-05", redis=redis.url, new_budget=True, ray="none")
    with stepped(redis, spec, seconds=125 * DAY + 5 * 3600) as service, service.listening() as http:
        page.goto(f"{http.base_url}#values=released")
        page.get_by_role("link", name="Explore m").click()
        view, table = card_of(page), page.get_by_role("region", name="Keys").locator("tbody tr")
        expect(view.locator(".when")).to_contain_text("4 May 2024 (America/New_York)")
        view.get_by_role("button", name="Earlier").click()
        expect(view.locator(".when")).to_contain_text("5 Jan 2024 (")
        view.get_by_label("From").fill("2024-01-02")
        view.get_by_label("To", exact=True).fill("2024-01-03")
        expect(view.locator(".when")).to_contain_text("3 Jan 2024 (")

        for text, name in (("ios zurich", "Zürich · ios"), ("lodz, WEB", "Łódź · web")):
            view.get_by_label("Filter keys").fill(text)
            expect(table.locator("th")).to_have_text([name])
        view.get_by_label("Filter keys").fill("")
        view.get_by_label("Level").select_option(label="by city")
        for _ in range(2):
            page.get_by_role("region", name="Keys").get_by_role("button", name="count").click()
        view.get_by_label("Window", exact=True).fill("0")
        with page.expect_download() as started:
            view.get_by_role("button", name="Download m as CSV").click()
        assert {line.split(",")[2][:10] for line in started.value.path().read_text().splitlines()[1:]} == {
            "2024-01-02",
            "2024-01-03",
        }

        address = page.url
        page.goto("about:blank")
        page.goto(address)
        expect(table.locator("th")).to_have_text(["Zürich", "Łódź"])
        expect(table.locator("strong")).to_have_text(["11", "50"])
        added = page.get_by_role("region", name="Roll-up")
        expect(added).to_contain_text("2 Jan 2024 to 3 Jan 2024 (America/New_York): 2 windows")
        expect(added.locator("tbody strong")).to_have_text(["100", "23"])
        table.filter(has_text="Łódź").get_by_role("checkbox").uncheck()
        expect(view.locator(".line")).to_have_count(1)

        page.goto(f"{http.base_url}#metric=s/m&from=soon")
        expect(view).to_contain_text("is not a time")
        page.goto(f"{http.base_url}#metric=s/typo")
        expect(page.locator("#others")).to_have_text("No metric s/typo is served here.")


def test_bars_are_as_high_as_their_counts_and_each_can_be_read_in_any_window(redis, page):
    sizes = {"value": "x", "buckets": [0, 1, 2, 10], "stats": ["histogram", "count"], "by": ["k"], "max_events": 1}
    vector = {"value": "v", "dimensions": 600, "max_norm": 9, "stats": ["sum"]}
    spec = served_spec({"sizes": sizes | {"keys": {"k": ["apple", "pear"]}}, "vector": vector})
    with stepped(redis, spec) as service, service.listening() as http:
        last = [0] * 599 + [2]
        service.send([*rows(300, 1, x=0.5, k="apple", v=last), *rows(150, 1, 1000, x=7, k="apple")])
        service.close_until(20, 4)
        page.goto(f"{http.base_url}#values=released")
        card = card_of(page, "sizes")
        card.get_by_label("Window", exact=True).fill("0")
        card.get_by_role("button", name="count").click()
        card.get_by_role("button", name="histogram").click()
        heights = [float(bar.get_attribute("height")) for bar in card.locator(".bar").all()]
        assert heights == pytest.approx([2 * heights[2], 0, heights[2]])
        assert heights[2] > 0
        expect(card.locator(".axis-title")).to_have_text(["x", "count in bucket"])
        card.locator(".bar").nth(2).hover(force=True)
        expect(card.locator("tbody tr")).to_have_text(re.compile("^count, 2 to 10150"))
        card.get_by_label("Filter keys").fill("app")
        expect(card.locator("thead .key")).to_have_text("apple")

        card = card_of(page, "vector")
        card.get_by_label("Window", exact=True).fill("0")
        card.get_by_label("Dimensions").select_option(label="512 to 599")
        card.locator(".bar").last.hover(force=True)
        expect(card.locator("tbody tr")).to_have_text(re.compile("^dimension 599600"))


def test_a_discovered_key_stays_in_its_history_and_a_long_one_stretches_nothing(redis, page):
    spec = served_spec({"m": {"by": ["k"], "discover": True, "max_events": 1}})
    with stepped(redis, spec) as service, service.listening() as http:
        service.send([*rows(400, 1, k="gone"), *rows(300, 1, 1000, k="long " * 50)])
        [first, *_] = service.close_until(80, 8)
        page.goto(str(http.base_url))
        card = card_of(page)
        expect(card.locator("tbody tr").first).to_have_text("goneunder the threshold")
        expect(card).to_contain_text(f"reaches the threshold of {first['threshold']:.3g}")
        expect(card.locator(".threshold")).to_have_count(1)
        page.set_viewport_size({"width": 400, "height": 800})
        short, long = (row.bounding_box()["height"] for row in card.locator("tbody tr").all())
        assert long == pytest.approx(short, abs=1)
        page.goto(f"{http.base_url}#metric=s/m&to=2024-01-01T00:00:10")
        expect(page.get_by_role("region", name="Roll-up").locator("tbody strong")).to_have_text(["400", "300"])


def test_impossible_signs_are_noise_and_kept_revisions_and_rolling_windows_are_shown(redis, page):
    def sum_of(value):
        return {"value": [value], "low": [value - 104], "high": [value + 104], "stddev": 53, "kept": 0.7}

    number = {"value": "x", "stats": ["count", "sum"]}
    metrics = {"plain": number | {"range": [0, 9]}, "signed": number | {"range": [-9, 9]}}
    metrics["rolling"] = {"window": "30s", "every": "10s"}
    with stepped(redis, served_spec(metrics)) as service, service.listening() as http:
        service.close_until(40, 12)

        def negative(route):
            reply = route.fetch().json()
            reply["releases"][-1] |= {"stats": {"count": sum_of(-106), "sum": sum_of(-106)}, "revision": 2}
            route.fulfill(json=reply)

        page.route(re.compile(r"recent\?.*metric=(plain|signed)"), negative)
        page.goto(f"{http.base_url}#values=released")
        plain, signed, rolling = (card_of(page, name) for name in metrics)
        expect(plain.locator("tbody tr")).to_have_text("totalmostly noise-106-210 to -2")
        expect(plain).to_contain_text("Bounding kept about 70% of events")
        expect(plain.locator(".marker.revision")).to_have_text("revision 2")
        for card, mark in ((plain, "mostly noise"), (signed, "")):
            card.get_by_role("button", name="sum").click()
            expect(card.locator("tbody tr")).to_have_text(f"total{mark}-106-210 to -2")
        expect(rolling).to_contain_text("the last 30s, every 10s")
        expect(rolling.locator(".when")).to_contain_text("00:00:10 to 00:00:40 UTC")
        expect(rolling.locator(".line")).to_have_count(1)
        page.unroute_all(behavior="wait")


def test_a_hung_service_is_noticed_in_seconds_and_the_banner_stays_in_sight(redis, page):
    page.set_viewport_size({"width": 400, "height": 500})
    with stepped(redis, served_spec()) as service, service.listening() as http:
        page.goto(str(http.base_url))
        expect(page.get_by_role("status")).to_have_text("Live")
        held = []
        page.route("**/v1/streams", lambda route: held.append(route))
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        expect(page.get_by_role("status")).to_have_text("Reconnecting", timeout=30_000)
        expect(page.locator("#fault")).to_be_in_viewport()
        page.unroute_all()
        expect(page.get_by_role("status")).to_have_text("Live")


def test_a_restart_with_other_metrics_renews_their_cards_and_keeps_a_removed_one_in_reach(redis, page, tmp_path):
    port, share = free_port(), {"share": 0.3}
    with (
        RedisProcess(tmp_path / "other") as other,
        stepped(other, served_spec()) as service,
        service.listening(port=port) as http,
    ):
        page.goto(str(http.base_url))
        expect(card_of(page).locator(".tabs button")).to_have_text(["count"])
    with stepped(redis, served_spec({"m": share | {"stats": ["users"]}, "old": share})) as service:
        service.send(events(77, 1))
        service.close_until(10, 2)
    spec = served_spec({"m": share | {"stats": ["users"]}})
    with stepped(redis, spec, seconds=10) as service, service.listening(port=port):
        expect(card_of(page).locator(".tabs button")).to_have_text(["users"])
        page.get_by_role("link", name="s/old").click()
        expect(card_of(page, "old")).to_contain_text("removed")
        expect(page.get_by_role("region", name="Roll-up").locator("tbody strong")).to_have_text("77")
