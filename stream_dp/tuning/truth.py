"""The statistics that a sample would give with no bound, no clamp and no noise."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding import lattice
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.noise.noisy import Floats
from stream_dp.spec.metric import Metric
from stream_dp.spec.metric.measure import quantile_level


def true_statistic(stat: str, metric: Metric, events: Batch, row: NDArray[np.int64]) -> Floats:
    """Event i belongs to row[i], and every row has an event. A column is a bucket or a dimension."""
    counts = np.bincount(row)
    if stat == "count":
        return counts[:, None].astype(np.float64)
    if stat == "users":
        _, user = np.unique(events.user, return_inverse=True)
        pairs = np.unique(user * len(counts) + row)
        return np.bincount(pairs % len(counts))[:, None].astype(np.float64)
    if stat == "histogram":
        histogram = np.zeros((len(counts), len(metric.edges) - 1))
        np.add.at(histogram, (row, lattice.buckets(np.array(metric.edges), events.value)), 1)
        return histogram
    if (level := quantile_level(stat)) is not None:
        ordered = events.value[np.lexsort((events.value[:, 0], row))]
        quantiles: Floats = ordered[np.cumsum(counts) - counts + np.ceil(level * counts).astype(np.int64) - 1]
        return quantiles
    sums = np.zeros((len(counts), events.value.shape[1]))
    np.add.at(sums, row, events.value)
    if stat == "sum":
        return sums
    means = sums / true_statistic("users" if metric.dimensions else "count", metric, events, row)
    if stat == "mean":
        return means
    variances: Floats = np.bincount(row, (events.value - means[row])[:, 0] ** 2) / counts
    return variances[:, None]


def one_event_a_user(per_user: str, events: Batch) -> Batch:
    """For each window, user and key, one event with the max, min, sum, mean or count of theirs."""
    events = events.take(np.lexsort((events.key, events.user, events.window)))
    changes = (np.diff(events.window) != 0) | (np.diff(events.user) != 0) | (np.diff(events.key) != 0)
    starts = np.flatnonzero(np.append(True, changes))
    counts = np.diff(starts, append=len(events))[:, None].astype(np.float64)
    if per_user == "count":
        return replace(events.take(starts), value=counts)
    value = {"max": np.maximum, "min": np.minimum}.get(per_user, np.add).reduceat(events.value, starts)
    return replace(events.take(starts), value=value / counts if per_user == "mean" else value)
