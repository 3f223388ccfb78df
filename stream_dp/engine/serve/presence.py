"""Tells the ledger that this process takes events, which keeps `run` and amendments off the windows it opens.

That word lasts as long as a lease. A log can be in reach while the ledger is not, and a process can be paused, so no
event is appended on a word that may have run out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stream_dp.spec.times import SECOND
from stream_dp.store.ledger.amending import latest_amendments
from stream_dp.store.ledger.lease import LEASE_SECONDS, note_ingesting
from stream_dp.store.ledger.ledger import Ledger, check_verdict
from stream_dp.store.ledger.registration import Registration

_TRUSTED = int(LEASE_SECONDS * SECOND) // 2


class Presence:
    """`elapsed` is this machine's clock."""

    def __init__(self, ledger: Ledger, registrations: Sequence[Registration], elapsed: Callable[[], int]) -> None:
        self._ledger = ledger
        self._elapsed = elapsed
        self._streams = [each.name for each in registrations]
        self._trusted_until = elapsed()
        self._amendments = self._latest_amendments()
        # Those are this process's own only if nobody has registered anything since it did.
        stored = ledger.read([each.keys.stream for each in registrations])
        if [fields.get("fingerprint") for fields in stored] != [each.fingerprint for each in registrations]:
            check_verdict("changed", ledger.server)

    def _latest_amendments(self) -> list[str | None]:
        return list(map(latest_amendments(self._ledger).get, self._streams))

    def renew(self) -> None:
        """Raises if a stream has been amended, since its events would be logged by the earlier definition."""
        began = self._elapsed()
        note_ingesting(self._ledger, *self._streams)
        if self._latest_amendments() != self._amendments:
            check_verdict("changed", self._ledger.server)
        self._trusted_until = began + _TRUSTED

    def require(self) -> None:
        """Call this before each append. It asks the ledger only if `renew` is overdue."""
        if self._elapsed() >= self._trusted_until:
            self.renew()
