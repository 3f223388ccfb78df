"""From the shards' totals to a release in the ledger. `run` and `serve` both publish through this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from stream_dp.engine.carried_state import Ask, Carrier
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.draft import Draft
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending.prepaid import Prepaid
from stream_dp.spec.model import Spec
from stream_dp.store.ledger.accountant import Accountant, Outcome


class Publisher:
    """Shards are asked for nothing unless the window is new and can be paid for."""

    def __init__(self, spec: Spec, accountant: Accountant, sampler: Sampler) -> None:
        self._spec = spec
        self._accountant = accountant
        self._noisers = {name: Noiser(spec, name, sampler) for name in spec.metrics}
        self._carriers = {
            name: Carrier(spec, name, self._noisers[name], sampler)
            for name, metric in spec.metrics.items()
            if metric.mode
        }

    def publish(self, metric: str, window: int, shards: Callable[[], Sequence[Totals]]) -> Outcome:
        """For a metric whose windows stand alone."""
        assert metric not in self._carriers
        return self._accountant.release(
            metric, window, lambda mechanism: self._noisers[metric].draft(Totals.merge(shards()), mechanism)
        )

    def publish_carried(self, metric: str, window: int, ask: Ask) -> Outcome:
        """For a metric with `max_windows` or `cumulative`."""
        schedule = Schedule.of(self._spec, metric)
        period = schedule.period_of(window)

        def draft_with(mechanism: Mechanism) -> Draft:
            assert isinstance(mechanism, Prepaid)
            journal, through = self._accountant.journal(metric, period)
            if window < through:
                return Draft.withheld("a later window of the period is released, and this metric's go in order")
            is_last = window == schedule.in_period(period)[-1]
            if mechanism.paid and journal.head.through != through:
                draft = Draft.state_lost()
            else:
                draft = self._carriers[metric].draft(window, is_last, mechanism, journal, ask)
            if is_last:
                ask("drop_debits", metric)
            return replace(draft, step=journal.end()) if is_last else draft

        return self._accountant.release(metric, window, draft_with)
