"""What the browser's tests share."""

import re
from datetime import UTC, datetime

from tests.support.services import START, events
from tests.support.specs import make_spec


def rows(count, at, first=0, **fields):
    return [row | fields for row in events(count, at, first)]


def amendable(**metric):
    """One metric with windows of 10 s. An amendment at 10 s holds from 20 s on."""
    return make_spec(None, {"grace": "0s", "max_ahead": "5s"}, {"period": "1000s"}, window="10s", **metric)


def card_of(page, name="m"):
    return page.get_by_role("article", name=f"s/{name}", exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def visit(page, http, seconds=0, as_operator=False):
    """The page takes the time from the Date header, which has to follow the test's clock."""

    def dated(route):
        reply = route.fetch()
        date = datetime.fromtimestamp(START + seconds, UTC).strftime("%a, %d %b %Y %H:%M:%S GMT")
        route.fulfill(response=reply, headers=reply.headers | {"date": date})

    page.route("**/v1/**", dated)
    token = http.headers["Authorization"].replace("Bearer ", "#token=") if as_operator else ""
    page.goto(f"{http.base_url}{token}")


def polls(page, count):
    """Returns once the page has asked for news this many more times."""
    for _ in range(count):
        with page.expect_response(re.compile("/v1/budgets$")):
            pass


def overflow(page):
    """How far the page, or anything in a card that does not scroll by itself, sticks out to the right."""
    return page.evaluate("""() => {
        const root = document.documentElement;
        const cards = [...document.querySelectorAll(".card")].map((card) => card.scrollWidth - card.clientWidth);
        return Math.max(root.scrollWidth - root.clientWidth, ...cards);
    }""")
