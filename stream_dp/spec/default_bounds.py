"""Which bounds a metric gets. No bound that could cut a user is ever assumed: it is automatic, or it is stated.

`Metric` itself has `max_keys` and `max_events` of 1 where they are left out, which is how the ledger pins them.
"""

from __future__ import annotations

from stream_dp.privacy.accounting.rules import PREPAID_RULES
from stream_dp.spec.fields import FieldError
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Budget

_MEANINGS = {"max_keys": "keys a user has in a window", "max_events": "events a user has for one key"}


def bounds_that_cut(metric: Metric) -> list[str]:
    """Those of `max_keys` and `max_events` that the metric's statistics depend on, if its bounds are fixed."""
    if metric.funnel:
        return []
    # A vector's sum is bounded by `max_norm`, and its mean divides that by the users.
    stats = set(metric.stats) - ({"sum"} if metric.dimensions else set())
    of_events = stats - {"users"} - ({"mean"} if metric.dimensions else set())
    # A user has one entry at a time, but running totals span several ages.
    by = metric.by if metric.cumulative else metric.own_by
    cuts = {
        "max_keys": by and (stats or metric.discover),
        "max_events": of_events and (metric.cumulative or not metric.per_user),
    }
    return [name for name, can_cut in cuts.items() if can_cut]


def missing_bounds(metric: Metric) -> list[str]:
    return [] if metric.bounds else [name for name in bounds_that_cut(metric) if name not in metric.model_fields_set]


def is_automatic_by_default(metric: Metric, budget: Budget) -> bool:
    return bool(missing_bounds(metric)) and _why_fixed(metric, budget) is None


def with_default_bounds(name: str, metric: Metric, budget: Budget) -> Metric:
    """Raises `FieldError` for fixed bounds that are incomplete."""
    if is_automatic_by_default(metric, budget):
        return metric.model_copy(update={"bounds": "auto"})
    if missing := missing_bounds(metric):
        lines = " and ".join(f"`{bound} = 1`" for bound in missing)
        meanings = " and ".join(_MEANINGS[bound] for bound in missing)
        raise FieldError(
            f"metrics.{name}.{missing[0]}",
            f"is missing. The metric has fixed bounds, since {_why_fixed(metric, budget)}. Add {lines}, with the most "
            f"{meanings} in place of 1: a user with more is scaled down. If a ledger has the metric already, keep 1",
        )
    return metric


def _why_fixed(metric: Metric, budget: Budget) -> str | None:
    if metric.noise != "gaussian":
        cause = "a budget with delta = 0 has" if budget.delta == 0 else "it has"
        return f"{cause} Laplace noise, and automatic bounds need Gaussian noise"
    if budget.composition not in PREPAID_RULES:
        return f'budget.composition is "{budget.composition}", and automatic bounds need "gaussian" or "zcdp"'
    for name in ("max_keys", "max_events", "max_windows", "max_norm", "cumulative", "epsilon"):
        if name in metric.model_fields_set and getattr(metric, name):
            return f"it states {name}" + (' without bounds = "auto"' if name in ("max_keys", "max_norm") else "")
    return None
