"""The series of `/metrics`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stream_dp.reports.operator_status import OperatorStatus
from stream_dp.server.prometheus.exposition import Page
from stream_dp.spec.times import SECOND, parse_instant
from stream_dp.store.capacity import CapacityReading
from stream_dp.store.ledger.charges import Charge

# A field of the budget's status, its series, and what that means.
_BUDGET = (
    ("fraction_left", "budget_left_ratio", "The part of this period's budget that is unspent."),
    ("epsilon", "budget_epsilon", "The epsilon that is guaranteed for a period."),
    ("delta", "budget_delta", "The delta that is guaranteed for a period."),
    ("epsilon_spent", "budget_epsilon_spent", "The epsilon of this period's releases so far."),
    ("ends_early", "budget_ends_early", "1 if some metric's share runs out before the period ends."),
    ("renew", "budget_renews", "1 if a fresh budget follows this period."),
    ("period_end", "budget_period_end_timestamp_seconds", "When this period ends."),
    ("projected_end", "budget_projected_end_timestamp_seconds", "When the first share runs out, or the period ends."),
)
_METRIC = (
    ("share", "metric_share_ratio", "The part of the budget that is reserved for the metric."),
    ("fraction_spent", "metric_spent_ratio", "The part of the budget that the metric has spent in this period."),
    ("windows_left", "metric_windows_left", "How many more windows of this period the metric's share pays for."),
    ("projected_end", "metric_projected_end_timestamp_seconds", "The end of the last window that is paid for."),
)
# Listed while still zero, so that a monitor sees the first such request as an increase.
_REFUSALS = (400, 401, 403, 415)

_OF_A_SHARD = {
    "lag": ("shard_lag_bytes", "Log that the shard has not read yet."),
    "cells": ("shard_cells", "The (user, key) cells that the shard holds."),
    "held_bytes": ("shard_held_bytes", "The memory that the shard's open windows take."),
    "free_bytes": ("shard_free_bytes", "How much more the shard's open windows may take before senders get 429."),
}


def _number(value: str | float) -> float:
    return parse_instant(value) / SECOND if isinstance(value, str) else value


def add_budget(
    page: Page, status: Mapping[str, Any], counts: Mapping[tuple[str, str, str], int], latest: Sequence[Charge]
) -> None:
    budget = {"budget": status["name"]}
    for field, name, meaning in _BUDGET:
        page.add(name, meaning, budget, _number(status[field]))
    page.add("budget_lifetime_epsilon", "The epsilon of all periods together.", budget, status["lifetime"]["epsilon"])
    last = {(charge.stream, charge.metric): charge for charge in latest}
    for metric in status["metrics"]:
        account = metric["stream"], metric["metric"]
        labels = budget | {"stream": account[0], "metric": account[1]}
        for field, name, meaning in _METRIC:
            if metric[field] is not None:
                page.add(name, meaning, labels, _number(metric[field]))
        for outcome in ("published", "withheld"):
            count = counts.get((*account, outcome), 0)
            page.add("releases_total", "Windows released.", labels | {"status": outcome}, count)
        # Once a metric is removed or has ended, its last release is no longer news.
        if metric["window"] and not metric["has_ended"] and (charge := last.get(account)):
            withheld = charge.status == "withheld"
            page.add("last_release_withheld", "1 if the metric's latest window was withheld.", labels, withheld)
            page.add("last_release_end_timestamp_seconds", "The end of that window.", labels, _number(charge.end))


def add_pipeline(page: Page, pipeline: OperatorStatus) -> None:
    stream = {"stream": pipeline.stream}
    for rows in pipeline.rows:
        labels = stream | {"fate": rows.fate, "cause": rows.cause}
        page.add("rows_total", "Rows received, by what became of them.", labels, rows.count)
    for metric, counted in pipeline.metrics.items():
        labels = stream | {"metric": metric}
        page.add("metric_rows_used_total", "Rows that the metric counted.", labels, counted.used)
        for reason, count in counted.left_out.items():
            page.add("metric_rows_left_out_total", "Rows that it did not, and why.", labels | {"reason": reason}, count)
        meaning = "1 if, in the last hour, a row was left out whose text is a listed one in another spelling."
        page.add("metric_near_miss", meaning, labels, bool(counted.near_misses))
    for metric, revisions in pipeline.revisions.items():
        labels = stream | {"metric": metric}
        meaning = "1 if rows have reached the metric's latest revision, and its filter has refused them all."
        page.add("metric_filter_matches_nothing", meaning, labels, revisions[-1].matches_nothing)
        for each in revisions:
            meaning = "Rows that one revision of the metric counted."
            page.add("revision_rows_used_total", meaning, labels | {"revision": str(each.revision)}, each.used)
    for rejected in pipeline.rejected:
        labels = stream | {"field": rejected.field or "", "cause": rejected.cause}
        page.add("rows_rejected_total", "Rejected rows, by field and cause.", labels, rejected.count)
    for status, count in (dict.fromkeys(_REFUSALS, 0) | {each.status: each.count for each in pipeline.refused}).items():
        meaning = "Senders' requests that were refused whole."
        page.add("requests_refused_total", meaning, stream | {"status": str(status)}, count)
    page.add("log_bytes", "Events in the log that no checkpoint covers yet.", stream, pipeline.log_bytes)
    page.add("lease_held", "1 if some process holds the right to close windows.", stream, pipeline.lease is not None)
    for index, shard in enumerate(pipeline.shards):
        labels = stream | {"shard": str(index)}
        for figure, number in shard.items():
            page.add(*_OF_A_SHARD[figure], labels, number)
    for metric, seconds in pipeline.overdue.items():
        meaning = "How long ago the next unreleased window's grace ran out, or 0."
        page.add("release_overdue_seconds", meaning, stream | {"metric": metric}, seconds)


def add_capacity(page: Page, reading: CapacityReading) -> None:
    for space in reading.spaces:
        labels = {"kind": space.kind, "place": space.place}
        page.add("space_used_bytes", "What is in use of a Redis's memory, or of a folder's disk.", labels, space.used)
        if space.limit is not None:
            page.add("space_limit_bytes", "The use at which senders are refused.", labels, space.limit)
    page.add("storage_failing", "1 if a write to storage failed in the last 10 s.", {}, bool(reading.storage_fault))
