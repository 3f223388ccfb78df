"""Tells the operator what became of the rows, and stops a `run` that would spend budget on a misread.

A stream's first run is strict, since its spec is untried. Later runs are unattended, and a missing release would
reveal whatever stopped them. So they stop only for a broken export.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto

from stream_dp.errors import InputError
from stream_dp.ingest import report as fates
from stream_dp.ingest.census import Census
from stream_dp.ingest.columns import RowError
from stream_dp.ingest.report import REASONS, USED, Report
from stream_dp.ingest.wanted import Wanted
from stream_dp.spec.metric import ENTRY_TEST
from stream_dp.spec.model import Spec
from stream_dp.spec.times import format_instant

log = logging.getLogger(__name__)

_CAUSES = {
    fates.NO_USER: "with no user",
    fates.NO_TIME: "with no time",
    fates.OUT_OF_RANGE: "outside the range",
    fates.UNREADABLE: "unreadable",
}


# An export is broken if more than one user in so many has an unreadable row, and at least so many users do.
_ONE_USER_IN = 100
_FEWEST_USERS = 20


class BadRows(Enum):
    STOP = auto()
    SKIP_A_FEW = auto()
    SKIP = auto()


def check_unreadable_share(census: Census, example: str) -> None:
    affected = census.users_with_unreadable_rows
    if affected >= _FEWEST_USERS and affected * _ONE_USER_IN > census.users:
        raise InputError(
            f"{affected:,} of {census.users:,} users have rows that cannot be read, so the input seems broken: "
            f"{example}. Nothing was spent. Mend the rows, or pass --skip-bad-rows"
        )


def describe(source: str, error: RowError) -> str:
    return f"{source}: line {error.line}: {f'{error.field}: ' if error.field else ''}{error.cause}"


def may_quote(allow_empty: bool, dry_run: bool, is_first: bool) -> bool:
    """An unattended job's stderr is a log, and logs quote nothing from the input."""
    return dry_run or (is_first and not allow_empty)


def check_input(spec: Spec, wanted: Wanted, report: Report, allow_empty: bool, dry_run: bool, is_first: bool) -> None:
    """`is_first` says that the stream has no release yet."""
    total = report.rows.total()
    skipped = [f"{report.rows[fate]:,} {cause}" for fate, cause in _CAUSES.items() if report.rows[fate]]
    log.info("read %s rows%s", f"{total:,}", f"; skipped {', '.join(skipped)}" if skipped else "")

    for (source, cause), rows in report.causes.most_common():
        log.info("%s unreadable: %s%s", f"{rows:,}", f"{source}: " if source else "", cause)

    may_stop = not allow_empty and (is_first or dry_run or not report.count("accepted"))
    quote = may_quote(allow_empty, dry_run, is_first)
    doubts = []
    if report.outside and 2 * report.rows[fates.OUT_OF_RANGE] > total:
        first, last = (format_instant(instant)[:10] for instant in report.outside)
        doubts.append(
            f"most rows are outside the range{f', with times from {first} to {last}' * quote}. If that is a "
            "surprise, check the range, and the unit (seconds, milliseconds) and format of the times"
        )
    faults: list[str] = []
    reach = report.reach
    for field in (field for field in wanted.fields if field not in report.found and report.has_searched):
        advice = f": {report.advice[field]}" if field in report.advice and quote else ""
        (faults if is_first else doubts).append(f"no row has the field {field!r}{advice}")
    for name in spec.metrics:
        log.info("%s", _account(spec, name, reach))
        reason, message = _most_rows_lost(spec, name, reach) or (None, "")
        if reason:
            is_near = (name, reason) in report.near_misses
            (faults if is_near else doubts).append(f"metrics.{name}: {message}{_near(name, reason, report, quote)}")
        for other in REASONS:
            if other != reason and (near := _near(name, other, report, quote)):
                lost = f"{reach[name, other]:,} {_left_out(spec, name)[other]}"
                doubts.append(f"metrics.{name}: it leaves out {lost}{near}")
        for is_fault, message in _unmet_tests(spec, name, report, quote):
            (faults if is_fault else doubts).append(f"metrics.{name}: {message}")
    if not any(reach[name, USED] for name in spec.metrics):
        faults.insert(0, "the input has no usable row in the range")
    if faults and may_stop:
        reasons = "; ".join([*faults, *doubts])
        raise InputError(
            f"{reasons}{'.' * (reasons[-1] != '?')} Nothing was spent. To release all the same, pass --allow-empty"
        )
    for doubt in (*faults, *doubts):
        log.warning("%s", doubt)


def _left_out(spec: Spec, name: str) -> dict[str, str]:
    """Each reason, as it follows a number of rows."""
    metric = spec.metrics[name]
    return {
        "window": "in windows that this run does not release",
        "where": "that fail `where` or meet no step" if metric.funnel else "that fail `where`",
        "value": f"with no value in {metric.value}",
        "key": f"with no {'listed ' * bool(metric.stated_by)}key in {', '.join(metric.own_by) or metric.each}",
    }


def _account(spec: Spec, name: str, reach: Counter[tuple[str, str]]) -> str:
    used, each = reach[name, USED], spec.metrics[name].each
    lost = [f"{rows:,} {why}" for reason, why in _left_out(spec, name).items() if (rows := reach[name, reason])]
    unit = f"element{'s' * (used != 1)} of {each}" if each else f"row{'s' * (used != 1)}"
    return f"{name}: used {used:,} {unit}{'; left out ' * bool(lost)}{', '.join(lost)}"


def _near(name: str, reason: str, report: Report, quote: bool) -> str:
    if (miss := report.near_misses.get((name, reason))) is None:
        return ""
    if quote:
        return f": the input has {miss.seen!r} where the spec lists {miss.listed!r}"
    return ": some differ from a listed one only in spelling, which --dry-run shows"


def _unmet_tests(spec: Spec, name: str, report: Report, quote: bool) -> Iterator[tuple[bool, str]]:
    """What seems amiss with a metric's `steps` and `entry`, and whether a near miss makes it a fault."""
    metric, reach = spec.metrics[name], report.reach
    unmet = [place for place in metric.row_tests if not reach[name, place]]
    found = {
        fates.STEPS: [f"no row meets {place}" for place in unmet if place != ENTRY_TEST],
        fates.ENTRY: [f"no row meets {ENTRY_TEST}, so nobody enters"] * (ENTRY_TEST in unmet),
    }
    if 2 * (no_key := reach[name, fates.ENTRY_KEY]) > reach[name, fates.ENTRY]:
        rows = f"{no_key:,} of {reach[name, fates.ENTRY]:,} rows that can be an entry"
        found[fates.ENTRY].append(f"{rows} lack a key in {', '.join(metric.entry_fields)}")
    for reason, messages in found.items():
        near = _near(name, reason, report, quote)
        if messages or near:
            yield bool(messages and near), f"{', and '.join(messages) or f'`{reason}` misses some rows'}{near}"


def _most_rows_lost(spec: Spec, name: str, reach: Counter[tuple[str, str]]) -> tuple[str, str] | None:
    """The reason for which a metric lost most of its rows, if there is one, and a message about it."""
    metric = spec.metrics[name]
    used, no_key, no_value, filtered = (reach[name, step] for step in (USED, "key", "value", "where"))
    if no_key > used:
        kind = "a key" if metric.discover else "a listed key"
        return "key", f"{no_key:,} of {no_key + used:,} rows lack {kind} in {', '.join(metric.own_by)}"
    if filtered and not used + no_key + no_value:
        return "where", f"none of {filtered:,} rows passes `where`{' and meets a step' * bool(metric.funnel)}"
    if no_value > used:
        return "value", f"{no_value:,} of {no_value + used + no_key:,} rows have no value in {metric.value}"
    return None
