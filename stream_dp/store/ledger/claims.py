"""`run` claims its windows before it releases any, so that a `serve` that wakes meanwhile takes no events for them.

`serve` first says that it is there, and then reads the claims. A claim is written only if `serve` has said nothing
since `run` checked. So one of the two always sees the other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping

from stream_dp.store.keys import LEDGER
from stream_dp.store.ledger.accounts import with_prefix
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration

Windows = Mapping[str, range]


def claim_windows(
    ledger: Ledger, registration: Registration, windows: Windows, check: Callable[[Ledger, Registration, Windows], None]
) -> None:
    """`check` raises if `serve` has opened any of them. The caller holds the stream's lease."""
    key = registration.keys.stream
    while True:
        claims, stored = ledger.read([LEDGER, key])
        check(ledger, registration, windows)
        changes = {}
        for metric, own in windows.items():
            field = f"claimed:{registration.name}/{metric}"
            if own.stop > max(int(claims.get(field, 0)), int(stored.get(f"next:{metric}", own.stop))):
                changes[LEDGER, field] = str(own.stop)
        if not changes or ledger.amend({(key, "served_until"): stored["served_until"]}, changes):
            return


def claimed_windows(ledger: Ledger) -> dict[str, dict[str, int]]:
    """By stream and metric, the first window after those that `run` has claimed."""
    found: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for account, window in with_prefix(ledger.read([LEDGER])[0], "claimed:").items():
        stream, _, metric = account.partition("/")
        found[stream][metric] = int(window)
    return found
