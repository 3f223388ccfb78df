"""Takes events through the real bounding, steering and noise, with a sum in place of the ledger, and so much faster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stream_dp.analysis.release_fields import published_fields
from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.open_windows import layouts_of
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.bounding.window_state import WindowState
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.privacy.spending.state import Lifetime
from stream_dp.release import Release
from stream_dp.spec.load import load_spec
from tests.privacy.driving import SeededNoise


class Events(NamedTuple):
    """One window's. Users and keys are whole numbers."""

    user: np.ndarray
    key: np.ndarray
    value: np.ndarray


class Simulated:
    """A daily metric by `keys` listed keys, with a `share` of (`epsilon`, 1e-6) for each period of `windows`."""

    def __init__(
        self, keys: int, windows: int = 28, share: float = 1, seed: int = 0, epsilon: float = 4, **metric: Any
    ) -> None:
        metric = {"window": "1d", "by": ["key"], "keys": {"key": list(range(keys))}, "stats": ["count"]} | metric
        budget = {"epsilon": epsilon, "delta": 1e-6, "start": "2024-01-01", "period": f"{windows}d", "renew": True}
        spec = load_spec({"stream": {"name": "s", "user": "user"}, "budget": budget, "metrics": {"m": metric}})
        self.windows, self._layout = windows, layouts_of(spec)["m"]
        self._spending, self._sampler = spending_for(spec.metrics["m"], keys), SeededNoise(seed)
        self._noiser = Noiser(spec, "m", self._sampler)
        self._share = partial(Share, spec.budget, windows, int(share * UNITS), int(share * UNITS) // windows)
        self.check_stddev = self._spending.check_stddev(self._share())
        self.forget()

    def visit(self, action: Callable[..., Any]) -> list[Any]:
        return [action(self._states, self._window.totals)]

    def totals(self) -> list[Totals]:
        return [self._window.totals()]

    def forget(self) -> None:
        """The next `releases` are those of a new metric."""
        self._states = {each: self._spending.new_state(each, self.windows) for each in self._spending.carries}

    def releases(self, windows: Iterable[Events]) -> Iterator[Release]:
        spent = 0
        for number, events in enumerate(windows):
            if not (released := number % self.windows):
                spent, periodic = 0, [each for each in self._states if each.lifetime == Lifetime.PERIOD]
                self._states |= {each: self._spending.new_state(each, self.windows) for each in periodic}
            share = self._share(spent, released, released == self.windows - 1)
            mechanism, self._window = self._spending.mechanism(share), WindowState(self._layout)
            value = events.value[:, None][:, : int(self._layout.metric.value is not None)]
            user, key = events.user.astype(np.uint64), events.key.astype(np.int32)
            self._window.add(Batch(user, np.zeros(len(user), np.int64), key, value))
            collected = self._spending.collect(share, mechanism, self._states, self, self._sampler)
            noisy = self._noiser.add_noise(collected.totals[0], mechanism, None, collected.calibration)
            spent += noisy.charge.loss
            self.kept = collected.totals[0].kept / max(collected.totals[0].offered, 1)
            start, end = (f"{np.datetime64('2024-01-01') + day}T00:00:00Z" for day in (number, number + 1))
            yield Release({"stream": "s", "metric": "m", "start": start, "end": end, **published_fields(noisy)})
