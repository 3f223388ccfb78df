"""Tells the operator, when `serve` starts, of past windows that have no release."""

from __future__ import annotations

import logging
from collections.abc import Mapping

from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.times import format_instant
from stream_dp.store.ledger.lease import lease_holder
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.ledger.releases import ReleaseStore

log = logging.getLogger(__name__)


def report_gaps(ledger: Ledger, registration: Registration, served_next: Mapping[str, str], now: int) -> None:
    """`served_next` has, for each metric that was served before, the first window that `serve` did not release."""
    spec, store = registration.spec, ReleaseStore(ledger, registration.name)
    # While another process leads, a window without a release is only on its way.
    is_led = lease_holder(ledger, registration.name) is not None
    for name, metric in spec.metrics.items():
        schedule = Schedule.of(spec, name)
        if name not in served_next:
            gap = range(store.through(name), min(schedule.windows.index(now), schedule.stop))
            if gap:
                start, end = format_instant(schedule.start(gap[0])), format_instant(schedule.end(gap[-1]))
                in_order = ", but not once a later one of the period is released" * bool(
                    spending_for(metric).goes_in_order
                )
                if metric.entry:
                    in_order = (
                        ", but not once a later one is released. Users who entered in those windows would then seem "
                        "to enter later, or never"
                    )
                log.log(
                    logging.WARNING if gap.start else logging.INFO,
                    "%s: %s ended with no release, and `serve` starts with the current one. With this service stopped, "
                    "`stream-dp run --metric %s --from %s --to %s` can release them%s",
                    *(f"{spec.stream.name}/{name}", _counted(len(gap)), name, start, end, in_order),
                )
        elif not is_led:
            due = range(
                int(served_next[name]), min(schedule.windows.index(now - spec.stream.grace.typical), schedule.stop)
            )
            if due and (missing := len(due) - len(store.released_windows(name, due))):
                log.warning(
                    "%s: %s between %s and %s ended while nothing was releasing. Each is now released and charged, "
                    "with the events that were logged or that come before its extended deadline. With no events, it "
                    "is noise alone",
                    f"{spec.stream.name}/{name}",
                    _counted(missing),
                    format_instant(schedule.windows.start(due[0])),
                    format_instant(schedule.end(due[-1])),
                )


def _counted(windows: int) -> str:
    return f"{windows:,} window{'s' * (windows != 1)}"
