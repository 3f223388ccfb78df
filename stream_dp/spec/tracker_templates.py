"""A working product analytics spec for the events of each tracking client."""

from __future__ import annotations

from enum import StrEnum


class Tracker(StrEnum):
    SEGMENT = "segment"
    POSTHOG = "posthog"


_PARTS = {
    Tracker.SEGMENT: {
        "protected": """\
# What is protected is one id: userId, or anonymousId until there is one. Someone who browses on two devices and then
# signs in has three ids, so they count three times and can lose three times as much privacy. To protect each account
# as one, write user = "userId": anonymous events are then skipped.
user = "who\"""",
        "fields": """\
who = "coalesce(userId, anonymousId)"
page = "properties.path\"""",
        "view": "type = 'page'",
    },
    Tracker.POSTHOG: {
        "protected": """\
# What is protected is one distinct_id. Each device has its own until your code identifies its user, so someone who
# browses on two devices and then signs in has three, counts three times and can lose three times as much privacy.
user = "distinct_id\"""",
        "fields": """page = 'properties."$pathname"'""",
        "view": "event = '$pageview'",
    },
}

_SPEC = """\
# Start `stream-dp serve` with this file, and give your tracking client this host, and an ingest token as its key:
#   http://127.0.0.1:8000/v1/streams/app/{tracker}

[stream]
name = "app"
{protected}
time = "timestamp"

[budget]
# The releases of each four weeks, together, are (epsilon, delta)-private for each id.
epsilon = 4
delta = 1e-6
period = "28d"
renew = true
# Kept back for a question that comes later.
reserve = 0.1

[fields]
{fields}

[metrics.daily_users]
window = "1d"
stats = ["users"]

[metrics.weekly_users]
window = "1w"
stats = ["users"]

# How many of each week's new users come back? At first everyone is new, unless entry.where names your sign-up.
[metrics.retention]
window = "1w"
# entry.where = "event = 'Signed Up'"
entry.ages = 8
by = ["entry.age"]
stats = ["users"]

# A page is shown once enough users have seen it, so an address that belongs to one person stays hidden.
[metrics.top_pages]
window = "1d"
where = "{view}"
by = ["page"]
discover = true
remember = true
stats = ["users", "count"]

# FILL IN: the names of your own events, in the order in which users should send them.
[metrics.funnel]
window = "1w"
steps = ["{view}", "event = 'Signed Up'", "event = 'Order Completed'"]
stats = ["funnel"]
"""


def tracker_template(tracker: Tracker) -> str:
    return _SPEC.format(tracker=tracker, **_PARTS[tracker])
