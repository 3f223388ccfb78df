"""Small specs, and a sampler that adds nothing, so that tests can see bounded sums."""

import json
import tomllib
from pathlib import Path

import numpy as np

from stream_dp.spec.load import load_spec

ONE_EACH = {"max_keys": 1, "max_events": 1}
UNSTATED = dict.fromkeys(ONE_EACH)


def document(metrics=None, stream=None, budget=None, fields=None, **metric):
    """Ten days from 2024-01-01, with one daily metric `m` unless `metrics` is given. None removes a field.

    Bounds are fixed at 1, unless a metric states others or has `UNSTATED`.
    """
    base = {"window": "1d", "stats": ["count"]} | ONE_EACH

    def given(table):
        return {name: value for name, value in table.items() if value is not None}

    return {
        "stream": given({"name": "s", "user": "user", "time": "time"} | (stream or {})),
        "budget": given({"epsilon": 1, "delta": 1e-6, "start": "2024-01-01", "period": "10d"} | (budget or {})),
        "metrics": {name: given(base | table) for name, table in (metrics or {"m": metric}).items()},
    } | ({"fields": fields} if fields else {})


def make_spec(*args, **kwargs):
    return load_spec(document(*args, **kwargs))


def load_old_spec(path):
    """A spec of storage format 1 or 2, with the bounds of 1 that it left unstated."""
    old = tomllib.loads(Path(path).read_text())
    return load_spec(old | {"metrics": {name: ONE_EACH | metric for name, metric in old["metrics"].items()}})


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)} = {_toml(item)}" for name, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def write_spec(path, *args, **kwargs):
    Path(path).write_text("".join(f"{name} = {_toml(table)}\n" for name, table in document(*args, **kwargs).items()))
    return path


class NoNoise:
    def draw(self, noise, scale, size):
        return np.zeros(size, np.int64)
