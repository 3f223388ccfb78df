"""The attack on `entry`, through the whole of `run`. It looks for a user who changes the entries of others.

A trial is one value of the key field `trial`, with a crowd of its own and one target. The crowd's entry rows tie in
time, and arrive in another order when the target is there, as they might if the target's events filled a batch.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa

from benchmarks.audit.attacks import DELTA, EPSILON, Scaled, faulty
from benchmarks.audit.bounds import Floats, least_epsilon
from stream_dp import Release, load_spec
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run.job import Checks, Job
from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.privacy.bounding import sightings
from stream_dp.privacy.bounding.kernels.ordering import TIME
from stream_dp.privacy.entries.state import Entries
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.spec.times import DAY, parse_instant
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server

BY_ARRIVAL = "entry decided by arrival"
EVICTED = "state evicted under load"

_START, _DAYS, _CROWD = parse_instant("2024-01-01"), 3, 3
# (day, channel) of each row. By time and then by text, every user enters through channel 0.
_EACH_USERS_ROWS = np.array([(0, 0), (0, 1), (1, 1), (2, 1)])


def _rows(trials: int, with_targets: bool) -> pa.Table:
    own = _EACH_USERS_ROWS[::-1] if with_targets else _EACH_USERS_ROWS
    member, trial, row = (each.ravel() for each in np.indices((_CROWD + with_targets, trials, len(own))))
    user, (day, channel) = member * trials + trial, own[row].T
    return pa.table({"user": user, "time": _START + day * DAY, "trial": trial, "channel": channel})


def _planted(fault: str, capacity: int) -> AbstractContextManager[object]:
    picked, take_in = sightings._picked, Entries.take_in

    def by_arrival(window: Any) -> Any:
        rows = window.cells.copy()
        rows[:, TIME] = np.arange(len(rows))
        return picked(replace(window, cells=rows))

    def evicting(entries: Entries, *args: Any) -> None:
        if entries._table.size > capacity:
            entries._table.cut_to(capacity // 2)
        take_in(entries, *args)

    if fault == BY_ARRIVAL:
        return mock.patch.object(sightings, "_picked", by_arrival)
    return mock.patch.object(Entries, "take_in", evicting) if fault == EVICTED else nullcontext()


def audit_entries(trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on ε, to set against `EPSILON["gaussian"]`. It is too high with chance at most `error`."""
    budget = {"epsilon": EPSILON["gaussian"], "delta": 2 * DELTA, "threshold_delta": DELTA, "period": f"{_DAYS}d"}
    metric = {"window": "1d", "stats": ["users"], "entry": {}, "by": ["trial", "entry.channel"], "max_keys": 1}

    def observe(trials: int, with_targets: bool, sampler: Sampler) -> Floats:
        """A row of each trial's published numbers, which all have the same noise."""
        keys = {"keys": {"trial": list(range(trials)), "entry.channel": [0, 1]}}
        stream = {"name": "audit", "user": "user", "time": "time"}
        spec = load_spec({"stream": stream, "budget": budget, "metrics": {"m": metric | keys}})
        job = Job(spec, Ledger(Server(None)), _START, _START + _DAYS * DAY, sampler)
        # The state has room for the crowds, and for nobody more.
        with _planted(fault, capacity=_CROWD * trials):
            documents = list(
                job.run(table_pieces(_rows(trials, with_targets), job.wanted), Cluster(NO_RAY, 1), Checks())
            )
        return np.hstack(
            [np.reshape(Release.from_json(each).stats["users"]["value"], (trials, -1)) for each in documents]
        )

    # The attacker knows the code, faults and all, and so what a target changes on average.
    absent, present = (observe(20, with_targets, Scaled(sampler, 0)).mean(axis=0) for with_targets in (False, True))
    scores = (observe(trials, each, faulty(sampler, fault)) @ (present - absent) for each in (False, True))
    return least_epsilon(*scores, "gaussian", DELTA, error)
