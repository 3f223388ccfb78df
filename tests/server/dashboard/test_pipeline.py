"""The operator's card shows what went wrong with senders."""

import pytest
from playwright.sync_api import expect

from tests.support.services import events, served_spec
from tests.support.stepped import TOKENS, stepped

pytestmark = pytest.mark.long


def test_refusals_rejected_rows_and_a_filter_that_matches_nothing_are_shown_as_text(redis, page):
    spec = served_spec({"m": {"where": {"kind": ["<b>veiw"]}}})
    with stepped(redis, spec) as service, service.listening(TOKENS) as http:
        service.send([*(row | {"kind": "view"} for row in events(3, at=5)), {"user": "u", "time": "soon"}])
        http.post("/v1/streams/s/events", json=[])
        page.goto(str(http.base_url))
        page.locator("#token").fill("admin-token")
        page.keyboard.press("Enter")
        card = page.locator("#pipeline")
        expect(card.locator("td .bad")).to_have_text("0: no row has passed kind in ('<b>veiw')")
        expect(card.get_by_role("row", name="Status 401")).to_contain_text("this needs a valid token")
        expect(card.get_by_role("row", name="neither ISO 8601")).to_contain_text("time")
        page.set_viewport_size({"width": 360, "height": 740})
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
