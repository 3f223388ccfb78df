"""Five weeks of made-up events from a shop's apps, nested as an analytics client would send them."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

START, DAYS = np.datetime64("2025-03-03", "ms"), 35
FUNNEL = ["view_item", "add_to_cart", "checkout", "purchase"]
EVENTS = ["signup", "page_view", "request", "crash", *FUNNEL]
COUNTRIES = ["US", "de", "BR", "JP", "IN"]
SYSTEMS = ["iOS", "Android", "Web"]
CHANNELS = ["Ads", "Search", "Direct"]
PAGES = ["/", "/sale", "/shoes", "/bags", "/help", "/careers", "/account/"]
PATHS = ["/api/search", "/api/items/", "/api/cart"]
WEEKS = ["2024-W50", "2025-W10", "2025-W11", "2025-W12", "2025-W13", "2025-W14"]


def _named(names: list[str], numbers: NDArray[np.int64]) -> pa.Array:
    return pa.array(names).take(numbers)


def _joined(texts: pa.Array, suffix: str, numbers: NDArray[np.int64], where: NDArray[np.bool_]) -> pa.Array:
    longer = pc.binary_join_element_wise(texts, pa.array(numbers).cast(pa.string()), suffix)
    return pc.if_else(where, longer, texts)


def _nested(absent: NDArray[np.bool_] | None = None, **fields: object) -> pa.Array:
    columns = [each if isinstance(each, pa.Array) else pa.array(each) for each in fields.values()]
    return pa.StructArray.from_arrays(columns, list(fields), mask=None if absent is None else pa.array(absent))


def generate(users: int, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    # Half of the users were there before. The others sign up on some day, come then, and slowly drift away.
    signup = np.where(random.random(users) < 0.5, -70, random.integers(DAYS, size=users))
    age = np.arange(DAYS) - signup[:, None]
    chance = np.where(age == 0, 1, random.beta(1, 2, (users, 1)) * (0.4 + 0.6 * 0.9 ** np.maximum(age, 0)) * (age > 0))
    # Those who first came through an ad come back less often. Later visits come through any channel.
    first_channel = random.choice(len(CHANNELS), users, p=[0.45, 0.35, 0.2])
    chance *= np.where((age > 0) & (first_channel[:, None] == CHANNELS.index("Ads")), 0.4, 1)
    visitor, day = np.nonzero(random.random(age.shape) < chance)
    signs_up = age[visitor, day] == 0
    channel = np.where(signs_up, first_channel[visitor], random.integers(len(CHANNELS), size=len(day)))
    phone = random.choice(2, users, p=[0.45, 0.55])
    system = np.where(random.random(len(day)) < 0.25, 2, phone[visitor])

    # How many events of each kind a visit has. Each step of the funnel needs the one before.
    reached = np.cumprod(random.random((len(day), 4)) < [0.5, 0.3, 0.5, 0.7], axis=1)
    crashes = random.random(len(day)) < np.array([0.01, 0.03, 0])[system]
    counts = np.column_stack([signs_up, np.ones_like(day), random.integers(1, 4, len(day)), crashes, reached])
    visit, event = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(EVENTS))
    user, rows = visitor[visit], len(visit)
    # Most visits go in that order. In the others the steps are mixed up, and so make no funnel.
    moment = random.integers(86_400_000, size=rows)
    moment = np.where((random.random(len(day)) < 0.85)[visit], moment[np.lexsort((moment, visit))], moment)

    # A user keeps to four pages. One of the rarer ones has the user's own number in it.
    liked = random.choice(len(PAGES), (users, 4), p=[0.4, 0.25, 0.15, 0.1, 0.05, 0.001, 0.049])
    page, path = liked[user, random.integers(4, size=rows)], random.integers(3, size=rows)
    url = _joined(_named(PAGES, page), "", user, page == PAGES.index("/account/"))
    outage = day[visit] == 17
    return pa.table(
        {
            "event": _named(EVENTS, event),
            "timestamp": pa.array(START + day[visit] * 86_400_000 + moment, pa.timestamp("ms", "UTC")),
            "user": _nested(id=user, signup_week=_named(WEEKS, np.maximum(signup[user] // 7 + 1, 0))),
            "context": _nested(
                geo=_nested(country=_named(COUNTRIES, random.choice(5, users, p=[0.4, 0.2, 0.2, 0.1, 0.1])[user])),
                device=_nested(os=_named(SYSTEMS, system[visit])),
                url=_joined(url, "?ref=", random.integers(1000, size=rows), random.random(rows) < 0.3),
                channel=_named(CHANNELS, channel[visit]),
                bot=user % 50 == 0,
            ),
            "request": _nested(
                absent=event != EVENTS.index("request"),
                path=_joined(_named(PATHS, path), "", random.integers(10_000, size=rows), path == 1),
                status=np.where(random.random(rows) < np.where(outage, 0.15, 0.02), 503, 200),
                duration_ms=random.lognormal(np.log([220, 60, 110])[path], 0.6).round(1),
            ),
        }
    )
