"""Makes the cells of a release add up to its totals, by moving each estimate as little as its variance allows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from stream_dp.analysis.estimates.columns import Belief
from stream_dp.analysis.estimates.level import LevelEstimate
from stream_dp.privacy.noise.noisy import Floats

# Each round sets the counts that came out negative to zero, and fits the others again.
_ROUNDS = 6


def reconcile(levels: Sequence[LevelEstimate]) -> None:
    """`levels` are the cells and then their totals. Users are left alone: one user may be in many cells."""
    cells = levels[0]
    rows = _sums_of_unknowns(levels)
    for name in ("count", "sum"):
        if name not in cells.beliefs or cells.level.dimensions:
            continue
        unknowns = _fit(
            rows, [level.beliefs[name][:, 0] for level in levels], name == "count" or cells.noisy.bounds[0] >= 0
        )
        shown = np.arange(len(unknowns)) < rows[0].shape[0]
        for level, matrix in zip(levels, rows, strict=True):
            level.beliefs[name] = Belief((matrix @ unknowns)[:, None], level.beliefs[name].variance)
            if level is not cells and cells.level.threshold:
                level.remainders[name] = matrix @ (unknowns * ~shown)
            if "mean" in level.beliefs:
                _keep_sum_and_mean_in_step(level, changed=name)


def _keep_sum_and_mean_in_step(level: LevelEstimate, changed: str) -> None:
    count, total, mean = (level.beliefs[name] for name in ("count", "sum", "mean"))
    if changed == "count":
        # With the counts settled, only the means are still in doubt.
        level.beliefs["sum"] = Belief(mean.mean * count.mean, total.variance)
    else:
        is_clear = count.mean > 2 * np.sqrt(count.variance)
        level.beliefs["mean"] = Belief(
            np.divide(total.mean, count.mean, out=mean.mean.copy(), where=is_clear), mean.variance
        )


def _sums_of_unknowns(levels: Sequence[LevelEstimate]) -> list[sparse.csr_array]:
    """For each level, which unknowns each of its keys adds up.

    The unknowns are the cells, and then one remainder for each total over keys that may be hidden. A level is the
    sum of the coarsest level that has all its fields.
    """
    keys = [level.level.key_rows for level in levels]
    fields = [list(level.level.keys) for level in levels]
    width, used = sum(map(len, keys)), len(keys[0])
    rows = {0: sparse.eye_array(used, width, format="csr")}
    for index in sorted(range(1, len(levels)), key=lambda each: -len(fields[each])):
        finer = min((each for each in rows if set(fields[index]) <= set(fields[each])), key=lambda i: len(fields[i]))
        places, kept = {key: row for row, key in enumerate(keys[index])}, list(map(fields[finer].index, fields[index]))
        groups = np.array([places.get(tuple([key[i] for i in kept]), -1) for key in keys[finer]], np.int64)
        members = np.flatnonzero(groups >= 0)
        adding = sparse.csr_array((np.ones(len(members)), (groups[members], members)), (len(places), len(groups)))
        rows[index] = adding @ rows[finer]
        if levels[finer].level.threshold:
            rows[index] += sparse.eye_array(len(places), width, k=used, format="csr")
            used += len(places)
    return [rows[index][:, :used] for index in range(len(levels))]


def _fit(rows: Sequence[sparse.csr_array], beliefs: Sequence[Belief], at_least_zero: bool) -> Floats:
    """Least squares. Nothing is known of a remainder beforehand, so it takes up whatever its total leaves."""
    adding = sparse.vstack(rows[1:], format="csr")
    totals, doubt = (
        np.concatenate([each.mean for each in beliefs[1:]]),
        np.concatenate([each.variance for each in beliefs[1:]]),
    )
    padding = (0, adding.shape[1] - len(beliefs[0].mean))
    vague = 1e6 * max(doubt.sum(), beliefs[0].variance.sum())
    mean, variance = np.pad(beliefs[0].mean, padding), np.pad(beliefs[0].variance, padding, constant_values=vague)
    fitted = mean
    for _ in range(_ROUNDS if len(totals) else 0):
        system = adding @ sparse.diags_array(variance) @ adding.T + sparse.diags_array(doubt)
        fitted = mean + variance * (
            adding.T @ np.atleast_1d(spsolve(sparse.csc_matrix(system), totals - adding @ mean))
        )
        if not at_least_zero or fitted.min(initial=0) >= 0:
            break
        mean, variance = np.where(fitted < 0, 0, mean), np.where(fitted < 0, 0, variance)
    return np.maximum(fitted, 0) if at_least_zero else fitted
