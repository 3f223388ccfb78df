"""The demo's spec, and the made-up page loads that it is fed."""

from __future__ import annotations

import contextlib
import math
import threading
import time

import numpy as np
import pyarrow as pa

from stream_dp.client import Client
from stream_dp.errors import ServiceError
from stream_dp.spec.load import load_spec
from stream_dp.spec.model import Spec

# The metric that the terminal shows. The dashboard shows all.
PRINTED = "page_loads"
# A metric whose keys are so small that its releases are mostly noise.
SMALL = "crashes"
# A metric with a fixed cost for each window, which is more than its share can pay all through a period.
COSTLY = "visitors"

# A region's part of the traffic, and its median latency in milliseconds.
_REGIONS = {"americas": (0.40, 180), "europe": (0.33, 150), "asia": (0.24, 260), "oceania": (0.03, 340)}
# A device's part of the users, and the part of its page loads that crash.
_DEVICES = {"phone": (0.55, 0.016), "desktop": (0.33, 0.015), "tablet": (0.12, 0.016)}
# In these seconds of every two minutes, tablets crash this often.
_INCIDENT, _INCIDENT_RATE = range(81, 99), 0.14
_USERS = 200_000
_EVENTS_A_BATCH = 1500
_BATCH_SECONDS = 0.25
# Each region's traffic rises and falls once in this many seconds.
_DAY = 60
# A period, the epsilon of each window of `COSTLY`, and what its share then pays for.
_ONCE = "21s", 0.215, "six of the seven windows"
_RENEWED = "2m", 0.087, "35 of every 40 windows"


def story(renew: bool) -> str:
    *_, pays = _RENEWED if renew else _ONCE
    return (
        f"Made-up page loads are coming in. Every 3 s a noisy release of {PRINTED} goes out. Another metric, "
        f"{COSTLY}, asks for too much: its share of the budget pays for {pays}."
    )


def spec(renew: bool) -> Spec:
    period, epsilon, _ = _RENEWED if renew else _ONCE
    metrics: dict[str, dict[str, object]] = {
        PRINTED: {
            "by": ["region"],
            "keys": {"region": list(_REGIONS)},
            "value": "latency_ms",
            "range": [0, 1000],
            "stats": ["count", "mean"],
            "share": 0.45,
        },
        "latency": {
            "value": "latency_ms",
            "range": [0, 1000],
            "buckets": 40,
            "stats": ["histogram", "median", "p95"],
            "share": 0.25,
        },
        SMALL: {
            "by": ["device"],
            "keys": {"device": list(_DEVICES)},
            "where": {"outcome": ["crash"]},
            "stats": ["users"],
        },
        COSTLY: {"stats": ["users"], "share": 0.05, "epsilon": epsilon, "delta": 1e-6},
    }
    return load_spec(
        {
            "stream": {"name": "demo", "user": "user", "grace": "0.5s"},
            "budget": {"epsilon": 3, "delta": 1e-6, "period": period, "renew": renew},
            "metrics": {name: metric | {"window": "3s"} for name, metric in metrics.items()},
        }
    )


def send_until(done: threading.Event, client: Client) -> None:
    random = np.random.default_rng()
    weights, medians = (np.array(column) for column in zip(*_REGIONS.values(), strict=True))
    homes = random.choice(len(_REGIONS), _USERS, p=weights)
    shares, crash_rates = (np.array(column) for column in zip(*_DEVICES.values(), strict=True))
    devices, names, started = random.choice(len(_DEVICES), _USERS, p=shares), np.array(list(_DEVICES)), time.monotonic()
    while True:
        busy = 1 + 0.25 * np.sin(math.tau * time.monotonic() / _DAY + np.arange(len(_REGIONS)))
        users = random.integers(_USERS, size=2 * _EVENTS_A_BATCH)
        users = users[random.random(len(users)) < busy[homes[users]] / 2]
        is_incident = int(time.monotonic() - started) % 120 in _INCIDENT
        rates = np.where(is_incident & (names == "tablet"), _INCIDENT_RATE, crash_rates)
        events = {
            "user": users,
            "region": np.array(list(_REGIONS))[homes[users]],
            "device": names[devices[users]],
            "outcome": np.where(random.random(len(users)) < rates[devices[users]], "crash", "loaded"),
            "latency_ms": (medians * np.sqrt(busy))[homes[users]] * random.lognormal(0, 0.5, len(users)),
        }
        with contextlib.suppress(ServiceError):
            client.send("demo", pa.table(events))
        if done.wait(_BATCH_SECONDS - time.monotonic() % _BATCH_SECONDS):
            return
