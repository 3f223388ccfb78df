"""One metric with every kind of question at once, and what its releases must hold after any faults."""

from collections import defaultdict

from stream_dp.release import Release
from tests.support.chaos_audit import span

NAME, TAGS, SECONDS = "questions", ["a", "b", "c"], 6
LEFT_OUT = 3
FIELDS = {"area": "upper(region)", "score": "value + 1"}
METRIC = {
    "window": f"{SECONDS}s",
    "every": "2s",
    "where": f"metric = '{NAME}' and value <> {LEFT_OUT}",
    "each": "tags",
    "by": ["area", "tags"],
    "keys": {"area": ["EU", "US"], "tags": TAGS},
    "other": "ELSE",
    "totals": [["tags"], []],
    "value": "score",
    "per_user": "max",
    "range": [0, 10],
    "stats": ["users", "sum"],
    "max_keys": 9,
}


def _plain(events, by):
    """{key: (users, the sum of their best scores)}."""
    best = defaultdict(dict)
    for event in events:
        area = {"eu": "EU", "us": "US"}.get(event["region"], "ELSE")
        for tag in event["tags"] if event["value"] != LEFT_OUT else ():
            scores = best[tuple({"area": area, "tags": tag}[name] for name in by)]
            scores[event["user"]] = max(scores.get(event["user"], 0), event["value"] + 1)
    return {key: (len(scores), sum(scores.values())) for key, scores in best.items()}


def audit_questions(accepted, releases):
    """An event that was partly late may have missed any window but its last, so those get a range."""
    events = [event for event in accepted if event["metric"] == NAME]
    own = [release for release in releases if release["metric"] == NAME]
    problems, ends = [] if events else [f"{NAME}: no event was accepted"], [span(release)[1] for release in own]
    if [end - ends[0] for end in ends] != list(range(0, 2 * len(ends), 2)):
        problems.append(f"{NAME}: a window is missing or published twice")
    for release in own:
        start, end = span(release)
        possible = [event for event in events if start <= event["time"] < end]
        certain = [event for event in possible if not event["partly_late"] or event["time"] < end - SECONDS + 2]
        for level in (each.to_dict() for each in Release(release).levels):
            least, most = (_plain(each, level["keys"]) for each in (certain, possible))
            for row, key in enumerate(list(zip(*level["keys"].values(), strict=True)) or [()]):
                found = [round(level["stats"][stat]["value"][row]) for stat in ("users", "sum")]
                bounds = least.get(key, (0, 0)), most.get(key, (0, 0))
                if not all(low <= value <= high for value, low, high in zip(found, *bounds, strict=True)):
                    problems.append(f"{NAME} at {release['end']}, {key}: released {found}, but acknowledged {bounds}")
    return problems
