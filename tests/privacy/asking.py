"""Takes events with a key of two fields through the real bounding, and works out the same in plain Python.

An event is (user, step, (a, b), value). Fields `a` and `b` have the values "0" to "3", or any if discovered.
"""

import statistics
from collections import defaultdict

import numpy as np

from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.window_state import bound_by_window
from tests.privacy.driving import SECRET
from tests.support.specs import make_spec

VALUES = list("0123")
KEYS = {
    "listed": {"keys": {"a": VALUES, "b": VALUES}},
    "discovered": {"discover": True},
    "partly discovered": {"keys": {"a": VALUES}, "discover": ["b"]},
}
LEVELS = [["a"], ["b"], []]
SCALAR = {"value": "v", "range": [-2, 6], "buckets": 4, "stats": ["count", "users", "variance", "histogram"]}
REDUCTIONS = {"max": max, "min": min, "sum": sum, "mean": statistics.fmean, "count": len}


def spec_with(keys="listed", **metric):
    return make_spec(**{"by": ["a", "b"], "totals": LEVELS, **KEYS[keys], **metric})


def random_events(seed, users=30, count=400, steps=1, b=4):
    random = np.random.default_rng(seed)
    columns = random.integers((users, steps, 4, b, 48), size=(count, 5)).tolist()
    return [(user, step, (str(a), str(b)), value / 4 - 4) for user, step, a, b, value in columns]


def batch_of(spec, events):
    metric = spec.metrics["m"]
    keys = ["\0".join(event[2]) for event in events]
    names = sorted(set(keys)) if metric.discover else spec.listed_keys("m")
    places = {name: place for place, name in enumerate(names)}
    return Batch(
        np.array([event[0] for event in events], np.uint64),
        np.array([event[1] for event in events], np.int64),
        np.array([places[key] for key in keys], np.int32),
        np.array([event[3] for event in events], np.float64).reshape(len(events), metric.dimensions or 1),
        Texts.of(SECRET, names) if metric.discover else None,
    )


def holding(spec, *batches):
    windows = OpenWindows(layouts_of(spec, SECRET))
    for events in filter(None, batches):
        windows.add_table(EventTable.of("m", batch_of(spec, events)))
        windows.settle()
    return windows


def by_level(spec, totals):
    """For each level, {key: its row of exact steps}, without the rows that are all zero."""
    found = []
    for by, level in zip([["a", "b"], *(spec.metrics["m"].totals or ())], totals.levels, strict=True):
        listed = [[a, b][: len(by)] for a in VALUES for b in (VALUES if len(by) == 2 else "0")] if by else [[]]
        keys = listed if level.texts is None else [text.split("\0") for text in level.texts.decode()]
        found.append({tuple(key): row for key, row in zip(keys, level.sums.tolist(), strict=True) if any(row)})
    return found


def exact(spec, *batches, window=0, bound=bound_by_window):
    return by_level(spec, holding(spec, *batches).totals("m", window, bound))


def at_level(events, by, per_user=None):
    """As (user, key, value), with only these fields in the key, and one event a user and key under `per_user`."""
    found = [(user, tuple(key["ab".index(name)] for name in by), value) for user, _, key, value in events]
    if per_user is None:
        return found
    values = defaultdict(list)
    for user, key, value in found:
        values[user, key].append(value)
    return [(user, key, REDUCTIONS[per_user](own)) for (user, key), own in values.items()]


def moved(one, other, part, noise="gaussian"):
    """How far apart two levels are in one part, in exact integers; squared for Gaussian noise."""
    blank = [0] * (part.offset + part.width)
    pairs = ((one.get(key, blank)[part.columns], other.get(key, blank)[part.columns]) for key in {*one, *other})
    return sum(abs(a - b) ** (2 if noise == "gaussian" else 1) for pair in pairs for a, b in zip(*pair, strict=True))
