"""What must be true of entries after any faults: each user entered once, with their earliest acknowledged event."""

from collections import Counter

from stream_dp.release import Release
from tests.support.chaos_audit import REGIONS, span

NAME, SECONDS, AGES = "entries", 3, 20
METRIC = {
    "window": f"{SECONDS}s",
    "by": ["entry.age", "entry.status", "entry.region"],
    "keys": {"entry.region": REGIONS},
    "entry": {"ages": AGES},
    "stats": ["users"],
}


def audit_entries(accepted, releases):
    events = sorted((event["time"], event["region"], event["user"]) for event in accepted if event["metric"] == NAME)
    problems, entries, before, came_back = [], {}, set(), 0
    for window, release in enumerate(Release(each) for each in releases if each["metric"] == NAME):
        (start, end), wanted, active = span(release.to_dict()), Counter(), set()
        for _, region, user in (event for event in events if start <= event[0] < end):
            entries.setdefault(user, (window, region))
            active.add(user)
        for user in active:
            age, region = window - entries[user][0], entries[user][1]
            status = "new" if age == 0 else "returning" if user in before else "resurrected"
            wanted[str(age) if age < AGES else f"{AGES}+", status, region] += 1
            came_back += age > 0
        values = release.stats["users"]["value"] if release.stats else [-1]
        found = {key: round(value) for key, value in zip(release.key_rows, values, strict=True) if round(value)}
        if found != wanted:
            problems.append(f"{NAME} at {release.start_text}: released {found}, but acknowledged {dict(wanted)}")
        before = active
    return problems + ([] if came_back else [f"{NAME}: no user came back, so nothing is shown"])
