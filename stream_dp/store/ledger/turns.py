"""Served streams that share a budget release in one public order: by deadline, then by stream.

Each release states what the budget has spent so far. If streams raced, that figure and the order of the charges
would show whose data took longer.
"""

from __future__ import annotations

from stream_dp.store.keys import BudgetKeys, StreamKeys
from stream_dp.store.ledger.accounts import Accounts, with_prefix
from stream_dp.store.ledger.lease import lease_holder
from stream_dp.store.ledger.ledger import Ledger


def stream_ahead(ledger: Ledger, budget: str, stream: str, end: int) -> str | None:
    """Another stream that must release something before this one's window with this end. None if it may go."""
    accounts = Accounts(budget, ledger.read([BudgetKeys(budget).budget])[0], {})
    names = sorted({stream, *(account.partition("/")[0] for account in accounts.terms)})
    if len(names) == 1:
        return None
    stored = dict(zip(names, ledger.read([StreamKeys(name).stream for name in names]), strict=True))
    own = end + int(stored.pop(stream).get("grace", 0)), stream
    for name, fields in stored.items():
        for metric, window in with_prefix(fields, "next:").items():
            if (
                f"{name}/{metric}" in accounts.terms
                and int(window) < (each := accounts.schedule(f"{name}/{metric}")).stop
            ):
                is_earlier = (each.end(int(window)) + int(fields.get("grace", 0)), name) < own
                # A stream that nobody serves is not waited for.
                if is_earlier and (lease_holder(ledger, name) or "").startswith("serve"):
                    return name
    return None
