"""Tells the ledger that this process takes events, which keeps `run` and amendments off the windows it opens.

That word lasts as long as a lease. A log can be in reach while the ledger is not, and a process can be paused, so no
event is appended on a word that may have run out. While it had run out, `run` may have claimed windows, and those are
closed before the word is trusted again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from stream_dp.spec.times import SECOND
from stream_dp.store.ledger.amending import latest_amendments
from stream_dp.store.ledger.claims import claimed_windows
from stream_dp.store.ledger.lease import LEASE_SECONDS, note_ingesting
from stream_dp.store.ledger.ledger import Ledger, check_verdict
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.log.log import Log

_TRUSTED = int(LEASE_SECONDS * SECOND) // 2


class Presence:
    """`elapsed` is this machine's clock."""

    def __init__(self, ledger: Ledger, registrations: Sequence[Registration], elapsed: Callable[[], int]) -> None:
        self._ledger = ledger
        self._elapsed = elapsed
        self._streams = [each.name for each in registrations]
        self._trusted_until = elapsed()
        self._amendments = self._latest_amendments()
        self._logs: dict[str, Sequence[Log]] = {}
        self._claimed: dict[str, Mapping[str, int]] = {}
        # Those are this process's own only if nobody has registered anything since it did.
        stored = ledger.read([each.keys.stream for each in registrations])
        if [fields.get("fingerprint") for fields in stored] != [each.fingerprint for each in registrations]:
            check_verdict("changed", ledger.server)

    def _latest_amendments(self) -> list[str | None]:
        return list(map(latest_amendments(self._ledger).get, self._streams))

    def add(self, stream: str, logs: Sequence[Log]) -> None:
        self._logs = self._logs | {stream: logs}

    def claimed(self, stream: str) -> Mapping[str, int]:
        """For each metric that `run` has claimed windows of, the first window after them."""
        return self._claimed.get(stream, {})

    def renew(self) -> None:
        """Raises if a stream has been amended, since its events would be logged by the earlier definition."""
        began = self._elapsed()
        note_ingesting(self._ledger, *self._streams)
        if self._latest_amendments() != self._amendments:
            check_verdict("changed", self._ledger.server)
        for stream, claimed in claimed_windows(self._ledger).items():
            if stream in self._logs and claimed != self.claimed(stream):
                for log in self._logs[stream]:
                    log.check_current()
                    log.close_before(claimed)
                self._claimed[stream] = claimed
        self._trusted_until = began + _TRUSTED

    def require(self) -> None:
        """Call this before each append. It asks the ledger only if `renew` is overdue."""
        if self._elapsed() >= self._trusted_until:
            self.renew()
