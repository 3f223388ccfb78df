"""Which keys a chart draws, in which colours, and under which heading."""

import pytest
from playwright.sync_api import expect

from tests.server.dashboard.helpers import amendable, card_of, overflow, region, rows
from tests.support.services import served_spec
from tests.support.stepped import TOKENS, stepped

pytestmark = pytest.mark.long

KEYS = list("abcdefgh")
BY_KEY = {"by": ["k"], "keys": {"k": KEYS}, "max_events": 1}


def falling(at, **counts):
    """From 800 users of the key a down to 100 of h, unless `counts` has another number."""
    sizes = {key: 800 - 100 * place for place, key in enumerate(KEYS)} | counts
    return [row for place, key in enumerate(KEYS) for row in rows(sizes[key], at, 1000 * place, k=key)]


def colours(card):
    return {
        row.locator(".key").inner_text(): row.locator(".swatch").get_attribute("class")
        for row in card.locator(".legend tbody tr").all()
    }


def test_ticks_outlive_the_filter_none_may_be_ticked_and_an_address_keeps_the_colours(redis, page):
    with stepped(redis, served_spec({"m": BY_KEY})) as service, service.listening() as http:
        service.send(falling(1))
        service.close_until(10, 1)
        page.goto(f"{http.base_url}#metric=s/m")
        view = card_of(page)
        drawn, search = view.locator(".legend tbody .key"), view.get_by_label("Filter keys")

        def tick(key, checked):
            region(page, "Keys").get_by_role("checkbox", name=key, exact=True).set_checked(checked)

        for key in "abcd":
            tick(key, False)
        search.fill("h")
        tick("h", True)
        search.fill("")
        expect(drawn).to_have_text(["e", "f", "h"])

        before, address = colours(view), page.url
        page.goto("about:blank")
        page.goto(address)
        expect(drawn).to_have_count(3)
        assert colours(view) == before

        for key in "efh":
            tick(key, False)
        expect(view).to_contain_text("Showing 0 of 8 keys")
        assert (view.locator(".line").count(), view.locator(":checked[type=checkbox]").count()) == (0, 0)
        view.get_by_role("button", name="Draw the largest").click()
        expect(drawn).to_have_text(list("abcdef"))


def test_a_change_in_a_key_that_is_not_drawn_is_offered(redis, page):
    with stepped(redis, served_spec({"m": BY_KEY}, epsilon=100)) as service, service.listening() as http:
        for window in range(9):
            service.send(falling(10 * window + 1, h=100 if window < 8 else 0))
        service.close_until(90, 9)
        page.goto(str(http.base_url))
        card = card_of(page)
        expect(card.locator(".changed")).to_have_text("1 of the others changed. Draw:h▼ down")
        expect(card.locator(".unseen")).to_have_count(1)
        card.locator(".changed button").click()
        expect(card.locator(".legend tbody tr").last).to_contain_text("h▼ down")
        assert (card.locator(".flag").count(), card.locator(".unseen, .changed").count()) == (1, 0)


def test_after_an_amendment_the_heading_is_that_of_the_window_shown(redis, page):
    def spec(value):
        return amendable(value=value, range=[0, 100], stats=["sum"])

    with stepped(redis, spec("price")) as service:
        service.send(rows(100, 1, price=7))
        service.close_until(10, 1)
    with stepped(redis, spec("weight"), seconds=10, amend=True) as service, service.listening() as http:
        page.goto(f"{http.base_url}#values=released")
        card = card_of(page)
        heading, number = card.locator("header h3"), card.locator("tbody strong")
        expect(number).to_have_text("700")
        expect(heading).to_contain_text("price")
        expect(card.locator(".notice")).to_have_text("This window is of revision 1. The metric is now at revision 2.")

        service.close_until(20, 2)
        service.send(rows(100, 21, weight=90))
        service.close_until(30, 3)
        expect(number).to_have_text("9,000")
        expect(heading).to_contain_text("weight")
        expect(card.locator("rect.unlike")).to_have_count(1)
        card.locator(".chart").press("Home")
        expect(number).to_have_text("700")
        expect(heading).to_contain_text("price")


@pytest.mark.parametrize("width", [320, 800])
def test_long_names_keys_and_hints_stay_inside_the_page(redis, page, width):
    field, key, name = "field_" * 10 + "x", "Key" * 60, "metric_" * 8 + "x"
    number = {"value": "x", "range": [0, 1e9], "stats": ["count", "sum", "mean", "variance", "p50", "p99"]}
    metric = number | {"by": [field], "keys": {field: [key, "b"]}, "totals": [[]]}
    page.set_viewport_size({"width": width, "height": 700})
    with stepped(redis, served_spec({name: metric})) as service, service.listening(TOKENS) as http:
        service.send([*rows(50, 1, x=1e8, **{field: key}), *rows(5, 1, x=1, **{field: key.upper()})])
        service.close_until(20, 2)
        page.goto(str(http.base_url))
        page.get_by_label("Token").fill("admin-token")
        page.keyboard.press("Enter")
        expect(page.locator("#pipeline")).to_contain_text("KEYKEY")
        expect(card_of(page, name).locator(".legend")).to_be_visible()
        assert overflow(page) == 0
        assert page.locator(".legend tbody th").first.bounding_box()["width"] > 60
        page.get_by_role("link", name="Explore").click()
        expect(region(page, "Roll-up").locator("tbody tr")).to_have_count(2)
        assert overflow(page) == 0
