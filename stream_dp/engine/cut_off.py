"""Tells the operator when bounds cut off much of a metric. The figures are exact, so only the log has them."""

from __future__ import annotations

import logging
import math
import time
from collections import defaultdict

import numpy as np

from stream_dp.privacy.spending import spending_for
from stream_dp.spec.metric import Metric
from stream_dp.spec.revisions import Revision

log = logging.getLogger(__name__)

_WORTH_TELLING = 0.1


class CutOff:
    def __init__(self) -> None:
        # For each metric, since the last look: what was offered, and what of it was kept.
        self._events: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._metrics: dict[str, Metric] = {}
        self._told: defaultdict[str, float] = defaultdict(lambda: -math.inf)

    def add(self, revision: Revision, offered: float, kept: float) -> None:
        self._metrics[revision.metric] = revision.definition
        self._events[revision.metric] += offered, kept

    def warn(self, at_most_every: float = 0) -> None:
        """For each metric, about the windows since it was last looked at. The interval is in seconds."""
        now = time.monotonic()
        for name in [name for name in self._events if now - self._told[name] >= at_most_every]:
            offered, kept = self._events.pop(name)
            if offered - kept > _WORTH_TELLING * offered * (1 + 1e-6):
                self._told[name] = now
                log.warning("metrics.%s: %s", name, _message(self._metrics[name], 1 - kept / offered))


def _message(metric: Metric, fraction: float) -> str:
    cut = "users of its keys" if set(metric.stats) == {"users"} else "events"
    remedy = spending_for(metric).advice_when_cut()
    return f"its bounds cut off {fraction:.0%} of the {cut}{remedy}. This figure is exact: do not publish it"
