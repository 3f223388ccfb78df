"""The ways of spending a metric's share over a period. Each is one `Spending` object.

`base` describes the interface with the plainest way, in which each window stands alone. `allowance` and
`running_totals` make one mechanism of the whole period, and `auto` lets what a user has not used roll over. These
three carry state from window to window (`state`). The classes that hold it are imported only when needed, so that
pricing a spec does not wait for the compiled kernels.
"""

from __future__ import annotations

from stream_dp.privacy.spending.allowance import Allowance
from stream_dp.privacy.spending.auto.spending import AutoBounds
from stream_dp.privacy.spending.base import Spending
from stream_dp.privacy.spending.running_totals import RunningTotals
from stream_dp.spec.metric import Metric

# By `Metric.mode`.
WAYS = {way.name: way for way in (Spending, Allowance, RunningTotals, AutoBounds)}


def spending_for(metric: Metric, listed_keys: int = 0) -> Spending:
    return WAYS[metric.mode](metric, listed_keys)
