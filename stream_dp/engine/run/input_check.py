"""Tells the operator what became of the rows, and stops a `run` that would spend budget on a misread."""

from __future__ import annotations

import logging

from stream_dp.errors import InputError
from stream_dp.ingest import report as fates
from stream_dp.ingest.columns import RowError
from stream_dp.ingest.report import Report
from stream_dp.spec.model import KEY_SEPARATOR, Spec
from stream_dp.spec.times import format_instant

log = logging.getLogger(__name__)

_CAUSES = {
    fates.NO_USER: "with no user",
    fates.NO_TIME: "with no time",
    fates.OUT_OF_RANGE: "outside the range",
    fates.UNREADABLE: "unreadable",
}


def describe(source: str, error: RowError) -> str:
    return f"{source}: line {error.line}: {f'{error.field}: ' if error.field else ''}{error.cause}"


def check_input(spec: Spec, report: Report, allow_empty: bool, dry_run: bool) -> None:
    total = report.rows.total()
    skipped = [f"{report.rows[fate]:,} {cause}" for fate, cause in _CAUSES.items() if report.rows[fate]]
    log.info("read %s rows%s", f"{total:,}", f"; skipped {', '.join(skipped)}" if skipped else "")

    # An unattended job's stderr is a log, and logs quote nothing from the input.
    quote = dry_run or not allow_empty
    doubts = []
    if report.outside and 2 * report.rows[fates.OUT_OF_RANGE] > total:
        first, last = (format_instant(instant)[:10] for instant in report.outside)
        doubts.append(
            f"most rows are outside the range{f', with times from {first} to {last}' * quote}. If that is a "
            "surprise, check the range, and the unit (seconds, milliseconds) and format of the times"
        )
    faults: list[str] = []
    for name in spec.metrics:
        if reason := _most_rows_lost(spec, name, report, quote):
            (faults if name in report.near_keys else doubts).append(reason)
    if not any(report.reach[name, "used"] for name in spec.metrics):
        faults.insert(0, "the input has no usable row in the range")
    if faults and not allow_empty:
        reasons = "; ".join([*faults, *doubts])
        raise InputError(f"{reasons}. Nothing was spent. To release all the same, pass --allow-empty")
    for doubt in (*faults, *doubts):
        log.warning("%s", doubt)


def _most_rows_lost(spec: Spec, name: str, report: Report, quote: bool) -> str | None:
    metric = spec.metrics[name]
    used, no_key, no_value, filtered = (report.reach[name, step] for step in ("used", "key", "value", "where"))
    near = ""
    if name in report.near_keys:
        seen, listed = (text.replace(KEY_SEPARATOR, ", ") for text in report.near_keys[name])
        near = f": the input has {seen!r} where the spec lists {listed!r}"
        near = near if quote else ": some differ from a listed one only in spelling, which --dry-run shows"
    if no_key > used:
        kind = "a key" if metric.discover else "a listed key"
        return f"metrics.{name}: {no_key:,} of {no_key + used:,} rows lack {kind} in {', '.join(metric.by)}{near}"
    if filtered and not used + no_key + no_value:
        return f"metrics.{name}: none of {filtered:,} rows passes `where`{near}"
    if no_value > used:
        return f"metrics.{name}: {no_value:,} of {no_value + used + no_key:,} rows have no value in {metric.value}"
    return None
