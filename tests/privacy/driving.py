"""Takes plain events through the real bounding and noise, without files or a ledger."""

import json

import msgspec
import numpy as np

from stream_dp.analysis.release_fields import published_fields
from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.release import Release
from tests.support.specs import NoNoise, make_spec

STEP = 2**20
SECRET = bytes(range(16))
NOISES = ["gaussian", "laplace"]


class SeededNoise:
    """Rounded continuous noise: fast, repeatable, and at these scales as good as the exact kind for statistics."""

    def __init__(self, seed=0):
        self._random = np.random.default_rng(seed)

    def draw(self, noise, scale, size):
        law = self._random.normal if noise == "gaussian" else self._random.laplace
        return np.rint(law(0, scale, size)).astype(np.int64)


def keyed_spec(keys, budget=None, **metric):
    """Metric `m` by field `key`: "0", "1" and so on, or discovered if `keys` is None."""
    source = {"discover": True} if keys is None else {"keys": {"key": [str(key) for key in range(keys)]}}
    return make_spec(budget=budget, by=["key"], **source, **metric)


def batch_of(spec, events, window=0, secret=SECRET):
    """Events are (user, key) or (user, key, value), with whole numbers for user and key."""
    metric = spec.metrics["m"]
    user, key = (np.array([event[column] for event in events], np.int64) for column in (0, 1))
    width = metric.dimensions or int(metric.value_range is not None)
    value = np.array([event[2] for event in events if width], np.float64).reshape(len(events), width)
    texts = None
    if metric.discover:
        names, key = np.unique(key, return_inverse=True)
        texts = Texts.of(secret, list(map(str, names.tolist())))
    return Batch(user.view(np.uint64), np.full(len(events), window), key.astype(np.int32), value, texts)


def totals_of(spec, *batches):
    tally = OpenWindows(layouts_of(spec))
    for batch in batches:
        tally.add_table(EventTable.of("m", batch))
        tally.settle()
    return tally.totals("m", 0)


def rows(totals):
    """{key: its row of exact steps}."""
    keys = range(len(totals.sums)) if totals.texts is None else map(int, totals.texts.decode())
    return dict(zip(keys, totals.sums.tolist(), strict=True))


def mechanism_of(spec, windows=10):
    return spending_for(spec.metrics["m"], spec.key_count("m")).mechanism(Share.unspent(spec.budget, windows, UNITS))


def release_of(spec, totals, sampler=None, day=1):
    noisy = Noiser(spec, "m", sampler or NoNoise()).add_noise(totals, mechanism_of(spec))
    span = {"start": f"2024-01-{day:02}T00:00:00Z", "end": f"2024-01-{day + 1:02}T00:00:00Z"}
    return Release(
        {"version": 1, "stream": "s", "metric": "m", **span, **json.loads(msgspec.json.encode(published_fields(noisy)))}
    )


def released(spec, events, sampler=None, day=1):
    return release_of(spec, totals_of(spec, batch_of(spec, events)), sampler, day)
