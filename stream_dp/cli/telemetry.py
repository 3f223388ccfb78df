"""The demo's spec, and the made-up page loads that it is fed."""

from __future__ import annotations

import contextlib
import threading

import numpy as np
import pyarrow as pa

from stream_dp.client import Client
from stream_dp.errors import ServiceError
from stream_dp.spec.load import load_spec
from stream_dp.spec.model import Spec

# A region's part of the traffic, and its median latency in milliseconds.
_REGIONS = {"americas": (0.40, 180), "europe": (0.33, 150), "asia": (0.24, 260), "oceania": (0.03, 340)}
_USERS = 200_000
_EVENTS_A_BATCH = 1500

STORY = "Made-up page loads are coming in. Every 3 s a noisy release goes out, and the budget pays for six."


def spec(renew: bool) -> Spec:
    metric = {
        "window": "3s",
        "by": ["region"],
        "keys": {"region": list(_REGIONS)},
        "value": "latency_ms",
        "range": [0, 2000],
        "stats": ["count", "mean", "p95"],
        "max_events": 2,
        "epsilon": 1.1,
        "delta": 1e-6,
    }
    return load_spec(
        {
            "stream": {"name": "demo", "user": "user", "grace": "0.5s"},
            "budget": {"epsilon": 3, "delta": 1e-6, "period": "21s", "renew": renew},
            "metrics": {"page_loads": metric},
        }
    )


def send_until(done: threading.Event, client: Client) -> None:
    random = np.random.default_rng()
    weights, medians = (np.array(column) for column in zip(*_REGIONS.values(), strict=True))
    homes = random.choice(len(_REGIONS), _USERS, p=weights)
    while True:
        users = random.integers(_USERS, size=_EVENTS_A_BATCH)
        events = {
            "user": users,
            "region": np.array(list(_REGIONS))[homes[users]],
            "latency_ms": medians[homes[users]] * random.lognormal(0, 0.6, len(users)),
        }
        with contextlib.suppress(ServiceError):
            client.send("demo", pa.table(events))
        if done.wait(0.25):
            return
