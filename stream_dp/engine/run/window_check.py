"""Refuses a `run` whose windows clash with what the ledger already holds."""

from __future__ import annotations

from collections.abc import Mapping

from stream_dp.errors import UsageError
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.times import format_instant
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.log.opening import opened_windows


def check_windows(ledger: Ledger, registration: Registration, wanted: Mapping[str, range]) -> None:
    store = ReleaseStore(ledger, registration.name)
    for name, windows in wanted.items():
        schedule, metric = Schedule.of(registration.spec, name), registration.spec.metrics[name]
        in_order = spending_for(metric).goes_in_order or metric.entry is not None
        why = "remembers when users entered" if metric.entry else "bounds users across windows"
        first_period, last_period = (schedule.in_period(schedule.period_of(windows[end])) for end in (0, -1))

        # Where windows go in order, releasing a later one would strand the earlier ones that `serve` holds.
        opened = opened_windows(ledger, registration, name)
        first = opened.start if in_order and opened else max(opened.start, windows.start)
        released = store.released_windows(name, range(min(first, first_period.start), last_period.stop))
        if (
            held := next((w for w in range(first, min(opened.stop, windows.stop)) if w not in released), None)
        ) is not None:
            raise UsageError(
                f"`serve` has opened the window of {name} from {format_instant(schedule.windows.start(held))}, and "
                "may hold its events; start it to release them"
            )

        through = store.through(name) if in_order else 0
        if 0 < through < windows.start:
            raise UsageError(
                f"{name} {why}, so its windows go in order, and a gap could never be filled; "
                f"set --from to {format_instant(schedule.windows.start(through))}, where its releases end"
            )

        latest = {schedule.period_of(window): window for window in sorted(released)} if in_order else {}
        for window in windows if through else ():
            # Entries outlast periods.
            later = through - 1 if metric.entry else latest.get(schedule.period_of(window), 0)
            if window not in released and window < later:
                raise UsageError(
                    f"{name} {why}, so its windows go in order, and it is released until "
                    f"{format_instant(schedule.end(later))}; set --from to that or later"
                )
