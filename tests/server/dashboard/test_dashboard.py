import re

import pytest
from playwright.sync_api import expect

from tests.server.dashboard.helpers import rows, visit
from tests.support.processes import free_port
from tests.support.services import START, events, served_spec
from tests.support.stepped import TOKENS, stepped

pytestmark = pytest.mark.long

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(1)>"


def test_a_release_arrives_live_the_budget_falls_and_a_window_is_withheld(redis, page):
    spec = served_spec({"m": {"epsilon": 0.4, "max_events": 1}}, epsilon=1, delta=0)
    with stepped(redis, spec) as service, service.listening() as http:
        visit(page, http, as_operator=True)
        left, card = page.locator(".left-over"), page.get_by_role("article", name="s/m")
        expect(left).to_have_text("100% left")
        expect(page.locator(".verdict")).to_contain_text("Windows are withheld from 1 Jan 2024, 00:00:20 UTC")
        expect(card).to_contain_text("No release yet")

        service.send([*events(1234, 1), {"time": START}])
        service.close_until(10, 1)
        expect(left).to_have_text("60% left")
        expect(card.locator("tbody strong")).to_have_text("1,234")
        expect(card.locator(".band")).to_have_count(1)
        expect(page.get_by_role("row", name="Skipped: no user").locator("strong")).to_have_text("1")

        service.close_until(30, 3)
        expect(left).to_have_text("20% left")
        expect(page.locator(".spenders tbody td").first).to_have_text("80%")
        expect(card).to_contain_text("Withheld: the metric's share of budget s is spent")
        expect(card.locator("rect.withheld")).to_have_count(1)

        page.get_by_role("button", name="As released").click()
        card.locator(".chart").press("ArrowLeft")
        expect(card.locator("tbody")).to_contain_text("mostly noise")
        card.locator(".chart").press("Home")
        expect(card.locator("tbody strong")).to_have_text("1,234")
        expect(card.locator("tbody")).not_to_contain_text("mostly noise")
        page.unroute_all(behavior="wait")


def test_a_token_opens_only_what_its_role_may_see(redis, page):
    def sign_in(token):
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type(f"{token}\n")

    with stepped(redis, served_spec()) as service, service.listening(TOKENS) as http:
        service.close_until(10, 1)
        page.goto(str(http.base_url))
        for token, refusal in (("wrong-token", "not valid"), ("ingest-token", "may not read"), ("€", "no token has")):
            sign_in(token)
            expect(page.locator("#refusal")).to_contain_text(refusal)
        sign_in("read-token")
        expect(page.get_by_role("status")).to_have_text("Live")
        expect(page.locator(".left-over")).to_have_text("99% left")
        expect(page.locator("#pipeline")).to_be_hidden()
        with page.expect_download() as started:
            page.get_by_role("button", name="Download m as CSV").click()
        assert started.value.path().read_text().splitlines()[1].startswith("s,m,2024-01-01T00:00:00Z")

        page.get_by_role("button", name="Sign out").click()
        sign_in("admin-token")
        expect(page.locator("#pipeline")).to_contain_text("serve on ")


def test_one_of_ten_thousand_keys_is_found_and_stays_text_on_a_phone(redis, page):
    keys = {"k": [*(f"key-{n}" for n in range(9999)), MARKUP]}
    page.set_viewport_size({"width": 360, "height": 740})
    with stepped(redis, served_spec({"m": {"by": ["k"], "keys": keys}})) as service, service.listening() as http:
        service.send([*rows(50, 1, k="key-7777"), *rows(40, 1, 100, k=MARKUP), *rows(30, 1, 200, k="key-421")])
        service.close_until(10, 1)
        reply = page.goto(str(http.base_url))
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert "unsafe" not in reply.headers["content-security-policy"]
        card = page.get_by_role("article", name="s/m")
        names = card.locator("tbody th")
        expect(card).to_contain_text("6 of 10,000 keys")
        assert names.all_text_contents()[:3] == ["key-7777", MARKUP, "key-421"]
        assert card.locator("script, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        card.get_by_label("Filter keys").fill("KEY-42")
        expect(card).to_contain_text("6 of 111 keys")
        assert names.all_text_contents()[:2] == ["key-42", "key-421"]
        card.get_by_label("Filter keys").fill("absent")
        expect(card).to_contain_text("No key matches")


def test_histograms_quantiles_vectors_and_undiscovered_keys_are_each_drawn_as_such(redis, page):
    number = {"value": "x", "range": [0, 10], "buckets": 5, "max_events": 1}
    metrics = {
        "sizes": number | {"stats": ["median"], "by": ["k"], "keys": {"k": ["a", "b"]}},
        "vector": {"value": "v", "dimensions": 3, "max_norm": 9, "stats": ["sum"]},
        "hidden": {"by": ["k"], "discover": True},
    }
    with stepped(redis, served_spec(metrics)) as service, service.listening() as http:
        service.send(rows(2000, 1, x=5, k="a", v=[1, 0, -1]))
        service.close_until(10, 3)
        page.goto(str(http.base_url))
        sizes, vector, hidden = (page.get_by_role("article", name=f"s/{name}") for name in metrics)
        expect(sizes.locator("tbody tr")).to_have_text([re.compile("^a5"), re.compile("^bmostly noise")])
        sizes.get_by_role("button", name="histogram").click()
        expect(sizes.locator(".bar")).to_have_class(["bar faint", "bar faint", "bar", "bar faint", "bar faint"])
        expect(sizes.locator(".marker.quantile")).to_have_text("median")
        sizes.get_by_label("Key", exact=True).select_option("b")
        expect(sizes.locator(".bar.faint")).to_have_count(5)
        expect(vector.locator(".bar")).to_have_class(["bar", "bar faint", "bar"])
        expect(hidden).to_contain_text("No key has passed the threshold")


def test_it_says_when_the_service_is_away_and_catches_up_when_it_is_back(redis, page):
    port = free_port()
    with stepped(redis, served_spec()) as service:
        with service.listening(port=port) as http:
            page.goto(str(http.base_url))
            expect(page.get_by_role("status")).to_have_text("Live")
        expect(page.locator("#fault")).to_contain_text("does not answer")
        service.close_until(20, 2)
        with service.listening(port=port):
            expect(page.locator(".left-over")).to_have_text("98% left")
            expect(page.locator(".metric .dot")).to_have_count(2)
            expect(page.locator("#fault")).to_be_hidden()


def test_a_share_paid_up_front_is_explained_and_does_not_read_as_running_out(redis, page):
    with stepped(redis, served_spec({"regulars": {}, "totals": {}})) as service, service.listening() as http:
        service.close_until(10, 2)
        [status] = http.get("/v1/budgets").json()
        for metric, mode in zip(status["metrics"], ("allowance", "cumulative"), strict=True):
            metric |= {"mode": mode, "max_windows": 7, "fraction_spent": 0.5, "fraction_per_window": 0}
        visit(page, http, seconds=10)
        page.route("**/v1/budgets", lambda route: route.fulfill(json=[status | {"fraction_left": 0}]))
        page.reload()
        expect(page.locator(".left-over")).to_have_text("0% left, after 100% paid up front")
        expect(page.locator(".verdict.good")).to_contain_text("Lasts the whole period")
        expect(page.get_by_role("article", name="s/regulars")).to_contain_text("7 windows, so late windows can run low")
        expect(page.get_by_role("article", name="s/totals")).to_contain_text("running totals")
        page.unroute_all(behavior="wait")


def test_the_theme_follows_the_system_until_one_is_chosen(redis, page):
    body, dark = page.locator("body"), "rgb(14, 17, 23)"
    with stepped(redis, served_spec()) as service, service.listening() as http:
        page.emulate_media(color_scheme="dark")
        page.goto(str(http.base_url))
        expect(body).to_have_css("background-color", dark)
        page.get_by_role("button", name="Light").press("Enter")
        page.reload()
        expect(body).not_to_have_css("background-color", dark)


def test_the_verdict_names_every_metric_that_runs_out_and_no_colour_repeats(redis, page):
    metrics = {f"m{n}": {"epsilon": 0.001} for n in range(12)} | {"early": {"epsilon": 0.3}, "later": {"epsilon": 0.1}}
    with stepped(redis, served_spec(metrics, delta=0)) as service, service.listening() as http:
        visit(page, http)
        expect(page.locator(".verdict")).to_contain_text(
            re.compile("for early .* those of later, from 1 Jan 2024, 00:01:10")
        )
        swatches = page.locator(".spenders .swatch")
        assert len(set(swatches.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)"))) == 14
        page.unroute_all(behavior="wait")
