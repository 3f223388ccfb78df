"""Compiles the kernels ahead of their first use, as the image does when it is built.

python -m stream_dp.engine.precompile
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_dp.compiled import frozen
from stream_dp.engine.serve.pulse import Pulse
from stream_dp.engine.warm_up import warm_up, warm_up_samplers
from stream_dp.ingest.formats.parquet_dictionary import entries_fit
from stream_dp.privacy.bounding.open_windows import layouts_of
from stream_dp.spec.load import load_spec

_FIXED = {"max_keys": 1, "max_events": 1}
_MEAN = {"stats": ["mean"], "value": "value", "range": [0, 1]}
# Between them, these use each kind of kernel.
_METRICS: dict[str, dict[str, Any]] = {
    "automatic": _MEAN,
    "users": {"stats": ["users", "count"], "by": ["key"], "keys": {"key": ["a"]}, "totals": [[]]},
    "vector": {"stats": ["sum"], "value": "vector", "dimensions": 2, "max_norm": 1, "bounds": "auto"},
    "fixed": _MEAN | _FIXED,
    "allowance": _FIXED | {"max_windows": 1},
    "running": _FIXED | {"cumulative": True},
    "discovered": {"by": ["key"], "discover": True},
    "rolling": {"window": "2d", "every": "1d"},
    "funnel": {"stats": ["funnel"], "steps": ["value = 0", "value = 1"]},
    "entries": {"stats": ["users"], "entry": {}},
}


def precompile() -> None:
    spec = load_spec(
        {
            "stream": {"name": "s", "user": "user", "time": "time"},
            "budget": {"epsilon": 1, "delta": 1e-6, "start": "2024-01-01", "period": "4d"},
            "metrics": {name: {"window": "1d", "stats": ["count"]} | own for name, own in _METRICS.items()},
        }
    )
    warm_up()
    entries_fit(frozen(np.empty(0, np.uint8)), 0, 0)
    warm_up(layouts_of(spec))
    warm_up_samplers([spec])
    with Pulse():
        pass


if __name__ == "__main__":
    precompile()
