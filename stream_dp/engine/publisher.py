"""From the shards' totals to a release in the ledger. `run` and `serve` both publish through this."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stream_dp.aggregate.noising import Noiser
from stream_dp.aggregate.totals import Totals
from stream_dp.privacy.sampler import Sampler
from stream_dp.spec.model import Spec
from stream_dp.store.accountant import Accountant, Outcome


class Publisher:
    def __init__(self, spec: Spec, accountant: Accountant, sampler: Sampler) -> None:
        self._accountant = accountant
        self._noisers = {name: Noiser(spec, name, sampler) for name in spec.metrics}

    def publish(self, metric: str, window: int, shards: Callable[[], Sequence[Totals]]) -> Outcome:
        """`shards` is asked only if the window is new and can be paid for."""
        return self._accountant.release(
            metric, window, lambda mechanism: self._noisers[metric].draft(Totals.merge(shards()), mechanism)
        )
