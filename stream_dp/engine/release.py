"""One window's way into the ledger: price, collect, add noise, commit. `run` and `serve` both call this."""

from __future__ import annotations

from functools import partial

from stream_dp.engine.carried_state import CarriedState, Collected, WithholdError
from stream_dp.engine.cluster.shards import Shards
from stream_dp.engine.cut_off import CutOff
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.noiser import Noiser, NoisyRelease
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.spec.revisions import metric_of
from stream_dp.store.ledger.accountant import Accountant, Outcome, Withheld


class Releaser:
    """Releases one stream's windows during one term of its lease."""

    def __init__(self, accountant: Accountant, sampler: Sampler) -> None:
        self._accountant = accountant
        self.cut_off = CutOff()
        # Each revision of an amended metric has its own, under its label.
        self._noisers = {each.label: Noiser(each.spec, each.metric, sampler) for each in accountant.revisions}
        self._carried = {
            each.label: CarriedState(each.label, way, sampler, partial(accountant.latest_published, each.metric))
            for each in accountant.revisions
            if (way := accountant.spending[each.label]).carries
        }

    def release(self, metric: str, window: int, shards: Shards) -> Outcome:
        """The window's one release. Shards are asked for nothing unless it is new and can be paid for."""
        accountant = self._accountant
        outcome = accountant.stored(metric, window)
        while outcome is None:
            # 1. Price the window, from the spec and the ledger alone.
            price = accountant.price(metric, window)
            carried = self._carried.get(price.label)
            journal = accountant.journal(price) if carried else None
            release: NoisyRelease | Withheld
            try:
                if not price.affordable:
                    raise WithholdError(f"the metric's share of budget {accountant.spec.budget.name} is spent")
                # 2. Collect the exact totals, in which the shards have bounded every user.
                if carried and journal:
                    collected = carried.collect(price, journal, shards)
                else:
                    collected = Collected(Totals.merge(shards.totals(price.label, window)))
                # 3. Add the noise that the price pays for.
                release = self._noisers[price.label].add_noise(
                    collected.totals,
                    price.mechanism,
                    collected.noise,
                    collected.calibration,
                    accountant.remembered(price),
                )
                step = carried.stage(price, journal, collected, release) if carried and journal else None
            except WithholdError as reason:
                release, step = Withheld(str(reason)), None
            # 4. Charge, publish and move the journal on, all at once. If the price has changed meanwhile, nothing
            # is written, and this noise is dropped unseen.
            outcome = accountant.commit(price, release, step)
            if outcome and outcome.fresh and isinstance(release, NoisyRelease):
                self.cut_off.add(metric, release.metric, collected.totals)
            for label, state in self._carried.items() if price.is_last else ():
                if metric_of(label) == metric:
                    state.forget(shards)
        return outcome
