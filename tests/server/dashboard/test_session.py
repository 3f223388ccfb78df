"""What polling, signing out and a change of role do to the page."""

import pytest
from playwright.sync_api import expect

from tests.server.dashboard.helpers import card_of, polls
from tests.support.services import events, served_spec
from tests.support.stepped import stepped

pytestmark = pytest.mark.long

ROLES = {"STREAM_DP_READ_TOKENS": "reader", "STREAM_DP_ADMIN_TOKENS": "boss"}


def test_an_admin_who_is_demoted_loses_the_pipeline(redis, page, tmp_path):
    (admins := tmp_path / "admins").write_text("boss\nreader\n")
    tokens = {"STREAM_DP_READ_TOKENS": "reader", "STREAM_DP_ADMIN_TOKENS_FILE": str(admins)}
    with stepped(redis, served_spec()) as service, service.listening(tokens) as http:
        page.goto(f"{http.base_url}#token=reader")
        expect(page.locator("#pipeline")).to_contain_text("Rows so far")
        admins.write_text("boss\n")
        expect(page.locator("#pipeline")).to_be_hidden()
        polls(page, 2)
        expect(page.get_by_role("status")).to_have_text("Live")
        assert "Rows so far" not in page.content()


def test_signing_out_clears_the_page_while_the_service_hangs(redis, page):
    with stepped(redis, served_spec()) as service, service.listening(ROLES) as http:
        page.goto(f"{http.base_url}#token=boss")
        expect(page.locator("#pipeline")).to_contain_text("Rows so far")
        held = []
        page.route("**/v1/**", lambda route: held.append(route))
        expect(page.get_by_role("status")).to_have_text("Reconnecting")
        page.get_by_role("button", name="Sign out").click()
        assert page.get_by_label("Token").is_visible()
        assert (page.locator("article").count(), page.evaluate("sessionStorage.length")) == (0, 0)
        page.unroute_all()
        page.keyboard.type("reader\n")
        expect(card_of(page)).to_be_visible()


def test_selected_text_stays_selected_through_polls_and_a_release(redis, page):
    with stepped(redis, served_spec()) as service, service.listening(ROLES) as http:
        service.send(events(1234, 1))
        service.close_until(10, 1)
        page.goto(f"{http.base_url}#token=boss&metric=s/m&values=released&window=2024-01-01T00:00:10Z")
        places = [".sorted tbody strong", ".verdict span", ".budget dt", ".pipeline th", ".metric h3"]
        for window, place in enumerate(places, 2):
            if place == ".verdict span":
                page.get_by_role("link", name="Overview").click()
            page.locator(place).first.select_text()
            selected = page.evaluate("getSelection().toString()")
            service.close_until(10 * window, window)
            polls(page, 2)
            assert page.evaluate("getSelection().toString()") == selected != "", place
