"""A metric `m` on two shards and a real ledger, with a note of every exact total and every scale of noise."""

import json
from fractions import Fraction
from unittest import mock

import numpy as np

from stream_dp.engine.cluster.shard import Shard
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.spending.auto.looks import Looks
from tests.privacy.driving import SeededNoise, batch_of
from tests.support.ledgers import Term


class _HalfShard(Shard):
    def __init__(self, site, index):
        super().__init__(layouts_of(site.term.registration.counted, site.secret), [index], 2)
        self._site, self._index = site, index

    def _open_windows(self, metric, window):
        tally = OpenWindows(self._layouts)
        if events := [event for event in self._site.events(window) if event[0] % 2 == self._index]:
            tally.add_table(EventTable.of(metric, batch_of(self._site.spec, events, window, self._site.secret)))
        return [tally]


class Steered:
    """`events(window)` gives (user, key) or (user, key, value). It stands in for the shards and the sampler."""

    reach_ledger = True

    def __init__(self, ledger, spec, events, noise=None):
        self.ledger, self.events, self._noise = ledger, events, noise or SeededNoise()
        self.restart(spec)

    def restart(self, spec=None):
        self.spec = spec or self.spec
        self.term = Term(self.ledger, self.spec, self, amend=True)
        self.secret = self.term.registration.secret
        self.shards = [_HalfShard(self, index) for index in range(2)]

    def draw(self, noise, scale, size):
        self._scales.append(scale)
        return self._noise.draw(noise, scale, size)

    def ask(self, method, *args):
        return [method(shard, *args) for shard in self.shards]

    def totals(self, metric, window):
        return [totals for [totals] in self.ask(Shard.totals, [(metric, window)])]

    def release(self, window):
        self._scales = []
        return json.loads(self.term.releaser.release([("m", window)], self)[0].document)

    def release_with_loss(self, window):
        """Also Σ (exact number / its noise)² over all that got noise. For a lone user, that is their μ²."""
        draw, add_noise, loss = Looks._draw, Noiser.add_noise, [Fraction(0)]

        def note(squares, scales):
            # A discrete Gaussian of variance σ² + 4 is as private as a continuous one of σ².
            loss[0] += squares / (Fraction(min(scales)) ** 2 - 4)

        def noted_look(looks, exact, units):
            drawn = draw(looks, exact, units)
            note(_squares(exact), [self._scales.pop()])
            return drawn

        def noted_release(noiser, totals, *args, **more):
            release = add_noise(noiser, totals, *args, **more)
            note(sum(_squares(level.sums) for level in totals.levels), self._scales)
            return release

        with mock.patch.object(Looks, "_draw", noted_look), mock.patch.object(Noiser, "add_noise", noted_release):
            return self.release(window), loss[0]


def _squares(integers):
    return sum(number**2 for number in np.ravel(integers).tolist())
