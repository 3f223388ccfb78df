"""The attack on `totals`, `per_user`, `every`, `each`, `steps` and expressions, by raw rows through all of `run`.

A trial is one value of the key field `trial`, with a user of its own. The attacker sees every level of every release.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.audit.attacks import DELTA, EPSILON, FAR, NO_CLIPPING, NUMBER, Scaled, faulty
from benchmarks.audit.bounds import Floats, least_epsilon
from stream_dp import Release, load_spec
from stream_dp.analysis.release_fields import read_content
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run.job import Checks, Job
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.spec.times import DAY, parse_instant
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server

_START, _DAYS = parse_instant("2024-01-01"), 3
_ROLLING = {"window": "3d", "every": "1d"}
METRICS: dict[str, dict[str, Any]] = {
    "totals": {"stats": ["count", "sum"], "totals": [["trial"]], "max_events": 2, **NUMBER},
    "totals, allowance": {"stats": ["count"], "totals": [["trial"]], "max_events": 2, "max_windows": 2},
    "per_user": {"stats": ["mean"], "per_user": "sum", **NUMBER},
    "rolling": {"stats": ["count", "users"], "max_events": 2, **_ROLLING},
    "rolling, allowance": {"stats": ["users"], "max_windows": 2, **_ROLLING},
    "each": {"stats": ["count"], "each": "keys", "by": ["trial", "keys"], "totals": [["trial"]], "max_events": 2},
    "steps": {"stats": ["funnel"], "steps": ["key = 0", "x > 0"], "totals": [["trial"]], "max_keys": 1},
    "expressions": {"stats": ["sum"], "where": "x < 0", "by": ["trial", "parity"], "value": "huge", "range": [-7, 2]},
}
_FIELDS = {"parity": "(key + 3) % 2", "huge": "x * x * x"}


def _rows(trials: int, events: int, one_user_a_row: bool) -> pa.Table:
    """Each trial's user sends so many events every day, on two keys in turn, and with both in a list."""
    trial, day, event = (each.ravel() for each in np.indices((trials, _DAYS, events)))
    user = np.arange(len(trial)) if one_user_a_row else trial
    columns = {"user": user, "time": _START + day * DAY, "trial": trial, "key": event % 2}
    both = pa.array([[0, 1, 0]]).take(np.zeros_like(user))
    return pa.table(columns | {"x": np.full(len(user), FAR), "keys": both})


def audit_question(name: str, trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on ε, to set against `EPSILON["gaussian"]`. It is too high with chance at most `error`."""
    metric = {"window": "1d", "by": ["trial", "key"], "max_keys": 2, "max_events": 1} | METRICS[name]
    budget = {"epsilon": EPSILON["gaussian"], "delta": 2 * DELTA, "threshold_delta": DELTA, "period": f"{_DAYS}d"}

    def observe(trials: int, events: int, sampler: Sampler) -> Floats:
        """A row of each trial's published numbers, in standard deviations."""
        keys = {"trial": list(range(trials)), metric["by"][1]: [0, 1]}
        stream = {"name": "audit", "user": "user", "time": "time"}
        fields = {"fields": _FIELDS} if name == "expressions" else {}
        spec = load_spec({"stream": stream, "budget": budget, "metrics": {"m": metric | {"keys": keys}}, **fields})
        job = Job(spec, Ledger(Server(None)), _START, _START + _DAYS * DAY, sampler)
        pieces = table_pieces(_rows(trials, events, fault == NO_CLIPPING), fields_of(spec).wanted)
        releases = map(Release.from_json, job.run(pieces, Cluster(NO_RAY, 2), Checks(allow_empty=True)))
        parts = [part for each in releases for level in each.levels for part in read_content(level).parts.values()]
        return np.hstack([part.value.reshape(trials, -1) / part.stddev for part in parts])

    # Every number has Gaussian noise of its own, so this weighted sum is the log-likelihood ratio, up to a constant.
    [weights] = observe(1, 8, Scaled(sampler, 0))
    without, present = (observe(trials, events, faulty(sampler, fault)) @ weights for events in (0, 8))
    return least_epsilon(without, present, "gaussian", DELTA, error)
