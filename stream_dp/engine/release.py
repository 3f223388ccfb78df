"""One window's way into the ledger: price, collect, add noise, commit. `run` and `serve` both call this."""

from __future__ import annotations

from functools import partial

from stream_dp.engine.carried_state import CarriedState, Collected, WithholdError
from stream_dp.engine.cluster.shards import Shards
from stream_dp.engine.cut_off import CutOff
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.noiser import Noiser, NoisyRelease
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.store.ledger.accountant import Accountant, Outcome, Withheld


class Releaser:
    """Releases one stream's windows during one term of its lease."""

    def __init__(self, accountant: Accountant, sampler: Sampler) -> None:
        self._accountant = accountant
        self.cut_off = CutOff()
        self._noisers = {name: Noiser(accountant.spec, name, sampler) for name in accountant.spec.metrics}
        self._carried = {
            name: CarriedState(name, way, sampler, partial(accountant.latest_published, name))
            for name, way in accountant.spending.items()
            if way.carries
        }

    def release(self, metric: str, window: int, shards: Shards) -> Outcome:
        """The window's one release. Shards are asked for nothing unless it is new and can be paid for."""
        accountant, carried = self._accountant, self._carried.get(metric)
        outcome = accountant.stored(metric, window)
        while outcome is None:
            # 1. Price the window, from the spec and the ledger alone.
            price = accountant.price(metric, window)
            journal = accountant.journal(price) if carried else None
            release: NoisyRelease | Withheld
            try:
                if not price.affordable:
                    raise WithholdError(f"the metric's share of budget {accountant.spec.budget.name} is spent")
                # 2. Collect the exact totals, in which the shards have bounded every user.
                if carried and journal:
                    collected = carried.collect(price, journal, shards)
                else:
                    collected = Collected(Totals.merge(shards.totals(metric, window)))
                # 3. Add the noise that the price pays for.
                release = self._noisers[metric].add_noise(
                    collected.totals,
                    price.mechanism,
                    collected.noise,
                    collected.calibration,
                    accountant.remembered(metric),
                )
                step = carried.stage(price, journal, collected, release) if carried and journal else None
            except WithholdError as reason:
                release, step = Withheld(str(reason)), None
            # 4. Charge, publish and move the journal on, all at once. If the price has changed meanwhile, nothing
            # is written, and this noise is dropped unseen.
            outcome = accountant.commit(price, release, step)
            if outcome and outcome.fresh and isinstance(release, NoisyRelease):
                self.cut_off.add(metric, release.metric, collected.totals)
            if carried and price.is_last:
                carried.forget(shards)
        return outcome
