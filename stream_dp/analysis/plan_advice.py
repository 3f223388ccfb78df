"""Warnings about one metric: intervals that say next to nothing, and a threshold that `users` would lower."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from stream_dp.analysis.outcome import TYPICAL_EVENTS, RulePlan, outcome_of
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import centre, parts_of
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.metric import Metric

# Parts of all that a statistic can be: an interval that is warned of, and one that is called useful.
_TOO_WIDE, _USEFUL = 0.5, 0.1
_FAR_FEWER = 2
_LARGER_KEYS = [TYPICAL_EVENTS * 10**power for power in range(1, 10)]


def advice(metric: Metric, mechanism: Mechanism, outcome: RulePlan) -> Iterator[str]:
    if wide := _wide(metric, outcome, _TOO_WIDE):
        larger = (
            n for n in _LARGER_KEYS if not _wide(metric, outcome_of(metric.finest, mechanism, 1, n), _USEFUL) & wide
        )
        enough = f"; with {events:,} it is under a tenth" if (events := next(larger, None)) else ""
        yield (
            f"the interval of {', '.join(stat for stat in metric.stats if stat in wide)} covers most of what is "
            f"possible for a key with {TYPICAL_EVENTS:,} events{enough}. For smaller keys, use a longer window, "
            "fewer statistics or a larger share"
        )
    could_count_users = not (metric.funnel or spending_for(metric).accumulates)
    if outcome.discovery and outcome.discovery.statistic == "count" and could_count_users:
        now, beside = outcome.discovery.users_50, _users_needed(metric, mechanism, outcome, (*metric.stats, "users"))
        others = tuple(stat for stat in metric.stats if stat != "count")
        instead = _users_needed(metric, mechanism, outcome, (*others, "users"))
        if instead * _FAR_FEWER <= now:
            alone = f', or {instead:,} with "users" in place of "count"' if instead < beside else ""
            yield (
                f"a key needs {now:,} users with one event each to be shown, since its count decides. It would need "
                f'{beside:,} with "users" added to stats{alone}'
            )


def _wide(metric: Metric, outcome: RulePlan, part: float) -> set[str]:
    """The statistics that lie between known limits, and whose interval covers more than this part of them."""
    half = metric.max_norm or (centre(metric.value_range)[1] if metric.value_range else 0)
    return {
        stat
        for stat, margin in outcome.margin.items()
        if stat not in outcome.stddev and 2 * margin > part * (half**2 if stat == "variance" else 2 * half)
    }


def _users_needed(metric: Metric, mechanism: Mechanism, outcome: RulePlan, stats: tuple[str, ...]) -> int:
    changed = metric.model_copy(update={"stats": stats})
    split = replace(mechanism, parts=len(parts_of(changed.finest)) * len(metric.levels))
    discovery = outcome_of(changed.finest, split, outcome.windows).discovery
    assert discovery is not None
    return discovery.users_50
