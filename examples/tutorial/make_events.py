"""Prints made-up page views of the last four weeks, one JSON object a line."""

import json
import random
from datetime import UTC, datetime, timedelta

USERS, DAYS = 10_000, 28
COUNTRIES = {"US": 50, "DE": 25, "BR": 15, "JP": 7, "IS": 3}
PAGES = {"/": 40, "/search": 25, "/shoes": 15, "/bags": 10, "/help": 6, "/account/{user}": 4}

if __name__ == "__main__":
    chance = random.Random(1)
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    for user in range(USERS):
        [country] = chance.choices(list(COUNTRIES), list(COUNTRIES.values()))
        # Most users come a few times, and a few very often.
        for page in chance.choices(list(PAGES), list(PAGES.values()), k=min(int(chance.lognormvariate(2, 1)), 2000)):
            event = {
                "time": (today - timedelta(days=chance.uniform(0, DAYS))).isoformat(timespec="seconds"),
                "user": {"id": f"u{user}", "country": country},
                "url": f"{page.format(user=user)}?ref={chance.randrange(1000)}",
                "status": 503 if chance.random() < 0.03 else 200,
                "load_ms": round(chance.lognormvariate(6 if page == "/search" else 5, 0.5)),
            }
            print(json.dumps(event))
