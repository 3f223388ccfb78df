"""What must be true after any faults, worked out from what senders and subscribers were told."""

from collections import Counter, defaultdict
from datetime import datetime

from tests.support.ledgers import WHOLE

REGIONS = ["eu", "us", "asia"]


def plain_totals(table, events, start, end):
    """The statistics of one release, given all of its metric's accepted events. Only bounds on a period bite."""
    if table.get("cumulative"):
        sent = Counter(event["user"] for event in events if event["time"] < end)
        return {"count": [sum(min(count, table["max_events"]) for count in sent.values())]}
    inside = [event for event in events if start <= event["time"] < end]
    if "max_windows" in table:
        earlier = {(e["user"], (e["time"] - start) // (end - start)) for e in events if e["time"] < start}
        used = Counter(user for user, _ in earlier)
        return {"count": [sum(used[user] < table["max_windows"] for user in {event["user"] for event in inside})]}
    by_region = {key: [event for event in inside if event.get("region") == key] for key in REGIONS}
    groups = [by_region.get(key, []) for key in table["keys"]["region"]] if table.get("by") else [inside]
    statistics = {
        "count": len,
        "sum": lambda group: sum(event["value"] for event in group),
        "users": lambda group: len({event["user"] for event in group}),
    }
    return {name: list(map(statistics[name], groups)) for name in table["stats"] if name in statistics}


def span(release):
    return tuple(datetime.fromisoformat(release[edge]).timestamp() for edge in ("start", "end"))


def audit_counts(metrics, accepted, releases):
    """Each window is published once, with each acknowledged event in it once."""
    problems, by_metric = [], defaultdict(list)
    for release in releases:
        by_metric[release["metric"]].append(release)
    for name, table in metrics.items():
        events, spans = [event for event in accepted if event["metric"] == name], list(map(span, by_metric[name]))
        if not events:
            problems.append(f"{name}: no event was accepted, so nothing is shown")
        if [start for start, _ in spans[1:]] != [end for _, end in spans[:-1]]:
            problems.append(f"{name}: a window is missing or published twice")
        if not all(spans and spans[0][0] <= event["time"] < spans[-1][1] for event in events):
            problems.append(f"{name}: an accepted event is in no release")
        for release in by_metric[name]:
            wanted = plain_totals(table, events, *span(release))
            stats = release.get("stats", {})
            found = {stat: [round(value) for value in stats[stat]["value"]] for stat in wanted if stat in stats}
            if found != wanted:
                problems.append(f"{name} at {release['start']}: released {found}, but acknowledged {wanted}")
    return problems


def audit_ledger(releases, charges, spent):
    """Releases are in the public order, each has one charge, and the charges add up to the spend."""
    problems, total = [], 0
    if [release["sequence"] for release in releases] != list(range(1, len(releases) + 1)):
        problems.append("sequence numbers have a gap or a repeat")
    order = [(span(release)[1], release["metric"]) for release in releases]
    if order != sorted(order):
        problems.append("releases are out of order")
    if [(c["metric"], c["start"]) for c in charges] != [(r["metric"], r["start"]) for r in releases]:
        problems.append("charges and releases do not match one to one")
    for release, charge in zip(releases, charges, strict=False):
        total += charge["loss"]
        if abs(1 - total / WHOLE - release["budget"]["fraction_left"]) > 1e-9:
            problems.append(f"release {release['sequence']} misstates the spend")
    if not 0 < total == spent <= WHOLE:
        problems.append(f"{spent} units are spent, but the releases cost {total}")
    return problems


def audit_subscriber(seen, releases):
    return [] if seen == releases[: len(seen)] else ["a subscriber saw a gap, a repeat, or what is no longer stored"]
