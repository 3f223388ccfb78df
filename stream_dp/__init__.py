"""Differentially private windowed aggregates of event streams, under one budget that cannot be overspent."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from stream_dp.errors import (
    AccessError,
    BacklogError,
    ComparisonError,
    DefinitionChangedError,
    InputError,
    InputTooLargeError,
    LeaseError,
    LedgerError,
    RollupError,
    ServiceError,
    SpecError,
    StreamDPError,
    UnavailableError,
    UnsupportedFormatError,
    UsageError,
)

if TYPE_CHECKING:
    from stream_dp.analysis.plan import Plan
    from stream_dp.api import compare, estimate, plan, plot, retention, rollup, run, to_table
    from stream_dp.client import Client, SendResult
    from stream_dp.release import Release
    from stream_dp.spec.load import load_spec
    from stream_dp.spec.model import Spec

__all__ = [
    "AccessError",
    "BacklogError",
    "Client",
    "ComparisonError",
    "DefinitionChangedError",
    "InputError",
    "InputTooLargeError",
    "LeaseError",
    "LedgerError",
    "Plan",
    "Release",
    "RollupError",
    "SendResult",
    "ServiceError",
    "Spec",
    "SpecError",
    "StreamDPError",
    "UnavailableError",
    "UnsupportedFormatError",
    "UsageError",
    "compare",
    "estimate",
    "load_spec",
    "plan",
    "plot",
    "retention",
    "rollup",
    "run",
    "to_table",
]

# Loaded on first use: a sender should not wait for scipy, nor `--help` for anything.
_HOMES = {
    "Client": "client",
    "Plan": "analysis.plan",
    "Release": "release",
    "SendResult": "client",
    "Spec": "spec.model",
    "compare": "api",
    "estimate": "api",
    "load_spec": "spec.load",
    "plan": "api",
    "plot": "api",
    "retention": "api",
    "rollup": "api",
    "run": "api",
    "to_table": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'stream_dp' has no attribute {name!r}")
        return getattr(importlib.import_module(f"stream_dp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
