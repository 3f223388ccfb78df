"""Takes the audit's events through the real shards' debits, the release function, the journal and the ledger."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp import Release, Spec, load_spec
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.cluster.shard import Shard
from stream_dp.engine.cluster.shards import Shards
from stream_dp.engine.release import Releaser
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.store.ledger.accountant import Accountant
from stream_dp.store.ledger.lease import Lease
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registry import Registrar
from stream_dp.store.redis.connection import Server

# One window's users, keys and values.
Events = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]

_SHARDS = 2


def audited_spec(budget: dict[str, Any], metric: dict[str, Any]) -> Spec:
    """One daily metric, which gets the whole budget. By default each day is a period of its own."""
    return load_spec(
        {
            "stream": {"name": "audit", "user": "user"},
            "budget": {"period": "1d", "renew": True, **budget},
            "metrics": {"m": {"window": "1d", "by": ["key"], "max_keys": 1, "max_events": 1, **metric}},
        }
    )


class _Shard(Shard):
    def __init__(self, spec: Spec, windows: Sequence[Events], index: int) -> None:
        super().__init__(layouts_of(spec), [index], _SHARDS)
        self._windows, self._index = windows, index

    def _open_windows(self, metric: str, window: int) -> list[OpenWindows]:
        users, keys, values = self._windows[window]
        texts = None
        if self._layouts[metric].metric.discover:
            texts = Texts.of(bytes(16), [f"{key:09}" for key in range(keys.max(initial=0) + 1)])
        batch = Batch(users.astype(np.uint64), np.full_like(users, window), keys.astype(np.int32), values, texts)
        state = OpenWindows(self._layouts)
        state.add_table(EventTable.of(metric, batch.take(np.flatnonzero(users % _SHARDS == self._index))))
        return [state]

    def stop(self) -> None:
        pass


def releases_of(spec: Spec, windows: Sequence[Events], sampler: Sampler) -> list[Release]:
    """As a reader gets them. Everything but the ledger restarts before every second window, from the second on."""
    ledger, releases = Ledger(Server(None)), []
    [registration] = Registrar(ledger, 0).register([spec])
    with ExitStack() as term:
        for window in range(len(windows)):
            if window == 0 or window % 2:
                term.close()
                term.callback((lease := Lease(ledger, "audit", "run")).leave)
                assert lease.take()
                releaser = Releaser(Accountant(ledger, registration, lease.epoch), sampler)
                shards = Shards([Cluster(NO_RAY).start(_Shard, spec, windows, index) for index in range(_SHARDS)])
                for actor in shards.actors:
                    term.callback(actor.stop)
            releases.append(Release.from_json(releaser.release([("m", window)], shards)[0].document))
    return releases
