"""What must be true of automatic bounds after any faults: each debit and each profile took effect exactly once."""

from collections import Counter

import numpy as np
from scipy.optimize import brentq

from stream_dp.store.ledger.journal import Journal
from tests.support.chaos_audit import span
from tests.support.ledgers import WHOLE

AUTOMATIC = "automatic"
METRIC = {"window": "3s", "stats": ["count"], "bounds": "auto"}


def journal_spends(ledger):
    """In parts of the budget, by a user's hash."""
    journal = Journal(ledger, "s", AUTOMATIC, 0)
    rows = (row for record in journal.records.read(journal.pointers("debits")) for row in record["rows"])
    return {row[0]: row[1] / 2**20 / WHOLE for row in rows}


def audit_automatic(accepted, releases, spends, epsilon):
    """Replays the acknowledged events under the noise and credit that the releases state."""
    # At so large an ε, μ is within a millionth of this whatever δ is.
    whole = brentq(lambda mu: mu / 2 - epsilon / mu + 5, 1, epsilon) ** 2
    events = [event for event in accepted if event["metric"] == AUTOMATIC]
    problems, spent, users, profiles = [], Counter(), [], 0
    for release in (release for release in releases if release["metric"] == AUTOMATIC):
        (start, end), count, bounds = span(release), release["stats"]["count"], release["bounds"]
        sent, kept = Counter(event["user"] for event in events if start <= event["time"] < end), 0
        for user, length in sent.items():
            wanted = (length / count["stddev"]) ** 2 / whole
            taken = min(wanted, max(bounds["credit"] / WHOLE - spent[user], 0))
            spent[user] += taken
            kept += length * (taken / wanted) ** 0.5
        if abs(count["value"][0] - kept) > 0.5 + 7 * count["stddev"]:
            problems.append(f"{AUTOMATIC} at {release['start']}: released {count['value'][0]}, but should keep {kept}")
        users.append(set(sent))
        for profile in filter(None, (bounds.get("profile"), bounds.get("second_profile"))):
            found, active = sum(profile["histograms"][0]["users"]), len(set().union(*users[-profile["windows"] :]))
            if found != active:
                problems.append(f"the profile at {release['start']} has {found} users, but {active} had events")
            profiles += 1
    replayed, stored = np.sort(list(spent.values())), np.sort(list(spends.values()))
    if len(replayed) != len(stored) or not np.allclose(replayed, stored, rtol=0.02, atol=0):
        problems.append(f"{AUTOMATIC}: the journal does not hold what users have spent")
    return problems + ([] if profiles > 1 and spent else [f"{AUTOMATIC}: too little happened, so nothing is shown"])
