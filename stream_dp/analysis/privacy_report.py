"""A spec's guarantee in plain words, as Markdown for a privacy reviewer. It follows from specs alone."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import NormalDist

from stream_dp.analysis.combined_loss import ScheduledBudget, loss_of, periods_in_a_span, together, whole_periods
from stream_dp.analysis.plan import MetricPlan, make_plan
from stream_dp.escaping import printable
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.model import Budget, Spec
from stream_dp.spec.times import DAY, format_instant

_YEAR = 365.2425 * DAY
_FALSE_ALARMS = 0.01
_KEYS_SHOWN = 12

_NOT_COVERED = """\
- **Facts about groups.** The releases are meant to show these. What is true of most users may be true of one.
- **One person with several ids.** Each id is protected apart, so three ids lose up to three times as much.
- **The operator.** Whoever can read Redis, the storage, the workers' memory or the admin routes sees exact data.
- **The raw events.** Your own files, topics and request logs hold them, and stream-dp does not delete those.
- **A spec chosen from the data.** Keys, ranges and bounds are published as they stand.
- **Other budgets and ledgers.** Whatever else is published about the same people adds to the loss.
- **A second ledger, a restored backup or a failover, on a machine that never saw the latest state.** A window is \
then drawn again, and the guarantee is void.
- **Timing and overload.** When a release appears depends on how much data there was, and an overloaded service can \
make other users' events late."""


def privacy_report(spec: Spec, in_ledger: Sequence[ScheduledBudget] = ()) -> str:
    plan = make_plan(spec)
    others = [each.budget for each in in_ledger if each.budget.name != spec.budget.name]
    sharing = [schedule for each in in_ledger if each.budget.name == spec.budget.name for schedule in each.schedules]
    sections = {
        "Who is protected": _who(spec),
        "The guarantee": _guarantee(spec.budget),
        "Over time": [*_over_time(spec.budget), *_over_any_span(spec, sharing)],
        "Users' entries": _entries(spec),
        "With the ledger's other budgets": _with_others(spec.budget, others),
        "What is published": _published(spec, plan.metrics),
        "What is held about a user, and for how long": _held(spec),
        "What is not covered": [_NOT_COVERED],
        "Warnings about this spec": [f"- {_code(warning)}" for warning in plan.warnings],
    }
    blocks = [f"# Privacy report for {_code(spec.stream.name)}"]
    for title, paragraphs in sections.items():
        if found := list(paragraphs):
            blocks += [f"## {title}", *found]
    return "\n\n".join(blocks) + "\n"


def _code(text: object) -> str:
    """Text from the spec, which stays text whatever it holds."""
    shown = printable(str(text))
    fence = "`" * (max(map(len, re.findall("`+", shown)), default=0) + 1)
    return f"{fence} {shown} {fence}" if len(fence) > 1 else f"`{shown}`"


def _listing(texts: Iterable[object]) -> str:
    return ", ".join(map(_code, texts))


def _field(spec: Spec, name: str) -> str:
    return _code(name) + (f" (worked out as {_code(spec.derived[name])})" if name in spec.derived else "")


def _percent(chance: float) -> str:
    """Rounded up, since it is a limit."""
    return f"{min(math.ceil(chance * 1000) / 10, 100):g}%"


def _who(spec: Spec) -> Iterator[str]:
    yield (
        f"Each value of {_field(spec, spec.stream.user)} is one user. All of a user's events are protected together, "
        "however many there are: whether they exist at all, and whatever they hold. Events with no user are dropped."
    )


def _guarantee(budget: Budget) -> Iterator[str]:
    yield (
        f"The releases that budget {_code(budget.name)} pays for in one period of {budget.period}, in every stream "
        f"that shares it, are together differentially private with **ε = {budget.epsilon:g}** and "
        f"**δ = {budget.delta:g}**. They would look much the same if any one user's events were left out."
    )
    right, caught = _best_guesses(budget)
    yield "Suppose that someone knows every other user's events, and wants to learn whether one person's are there too:"
    yield (
        f"- If it was even odds beforehand, their best guess is right at most **{_percent(right)}** of the time, "
        "where a coin gives 50%.\n"
        f"- A test that wrongly points at {_FALSE_ALARMS:.0%} of absent people finds at most **{_percent(caught)}** of "
        "those who are present."
    )
    if budget.composition == "basic":
        yield (
            "These are the limits for any (ε, δ)-private release, since `basic` composition lets one release spend the "
            "whole budget. The other rules also limit how it is spent, and can give lower figures at a much larger ε."
        )


def _best_guesses(budget: Budget) -> tuple[float, float]:
    """The most accuracy at even odds, and the most true alarms at `_FALSE_ALARMS` false ones."""
    odds, delta = math.exp(min(budget.epsilon, 100)), budget.delta
    right = (odds + delta) / (odds + 1)
    caught = min(odds * _FALSE_ALARMS + delta, 1 - (1 - delta - _FALSE_ALARMS) / odds)
    if budget.composition == "basic":
        return right, caught
    # The other rules limit the sum of the releases' μ², or of their ε². An ε-private release has μ ≤ ε·√(π/2).
    rule, normal = budget.rule(), NormalDist()
    if budget.composition == "gaussian":
        mu = rule.gaussian_mu(Cost(UNITS))
    else:
        mu = rule.laplace_epsilon(Cost(UNITS)) * math.sqrt(math.pi / 2)
    slip = budget.threshold_delta + rule.delta * rule.counts_delta
    return (
        min(right, normal.cdf(mu / 2) + slip),
        min(caught, normal.cdf(normal.inv_cdf(min(_FALSE_ALARMS + slip, 1 - 1e-9)) + mu) + slip),
    )


def _over_time(budget: Budget) -> Iterator[str]:
    start = f"at {format_instant(budget.start)}" if budget.start is not None else "when the stream is first used"
    if not budget.renew:
        yield f"The budget starts {start}, and does not renew. After {budget.period}, nothing more is published."
        return
    yield (
        f"The budget starts {start}, and **renews every {budget.period}**. For a user who stays, the loss goes on "
        "growing for as long as the stream runs:"
    )
    rows = ["| after | periods | ε | δ |", "|---|---|---|---|"]
    for years in (1, 2, 5, 10):
        periods = math.ceil(years * _YEAR / budget.period.typical - 1e-6)
        epsilon, delta = loss_of(budget, whole_periods(periods))
        rows.append(f"| {years} year{'s' * (years > 1)} | {periods:,} | {epsilon:.3g} | {delta:.2g} |")
    yield "\n".join(rows)


def _over_any_span(spec: Spec, sharing: Sequence[Schedule]) -> Iterator[str]:
    """`sharing` has the windows that the ledger knows the budget to pay for, also in other streams."""
    if not (budget := spec.budget).renew:
        return
    started = spec.starting(sharing[0].periods.origin if sharing else min(spec.metric_starts, default=0))
    periods = periods_in_a_span(budget, [*sharing, *(Schedule.of(started, name) for name in spec.metrics)])
    epsilon, delta = loss_of(budget, whole_periods(periods))
    yield (
        f"A span of {budget.period} that starts at any other time has events in the releases of up to {periods} "
        f"periods, and a user can lose all of a period's budget in a small part of it. So over **any {budget.period}** "
        f"the loss is at most ε = {epsilon:.3g} and δ = {delta:.2g}."
    )


def _entries(spec: Spec) -> Iterator[str]:
    if names := [name for name, metric in spec.metrics.items() if metric.entry]:
        yield (
            f"For {_listing(names)}, the window in which a user entered, and what is remembered of that event, decide "
            "the keys that they count under in later windows. The guarantee covers each period's releases, whatever a "
            "user did before. But an entry shapes the releases of every period in which its user is active, so **what "
            "is revealed about an entry grows with those periods**, and is not limited by the budget of its own."
        )


def _with_others(budget: Budget, others: Sequence[Budget]) -> Iterator[str]:
    if not others:
        return
    epsilon, delta = together([(each, whole_periods(1)) for each in (budget, *others)])
    yield (
        f"The ledger also has {_listing(each.name for each in others)}. If they hold the same people, one period of "
        f"each of these {len(others) + 1} budgets costs a person at most **ε = {epsilon:.3g}** and **δ = {delta:.2g}**."
    )


def _published(spec: Spec, plans: dict[str, MetricPlan]) -> Iterator[str]:
    yield (
        "Readers get one noisy release for each window of each metric, whether or not it had events, and the state of "
        "the budget. Estimates, roll-ups and exports are worked out from releases, and reveal nothing more."
    )
    for name, plan in plans.items():
        yield f"### {_code(name)}"
        yield "\n".join(f"- {line}" for line in _describe_metric(spec, name, plan))


def _describe_metric(spec: Spec, name: str, plan: MetricPlan) -> Iterator[str]:
    metric = spec.metrics[name]
    span = f"the last {metric.window}, every {metric.every}" if metric.every else f"each {metric.window}"
    span += ", as running totals since the period began" * spending_for(metric).accumulates
    yield f"{_listing(metric.stats)} for {span}, with {plan.share:.1%} of the budget."
    if plan.dates:
        yield f"Only {plan.dates}. In periods that pay for none of its windows, it has no share."
    if name in spec.conditions:
        yield f"Only events where {_code(spec.conditions[name])}."
    for field, values in metric.where.items():
        yield f"Only events whose {_field(spec, field)} is one of {_listing(values)}."
    if metric.each:
        yield f"An event counts once for each element of {_code(metric.each)}."
    if metric.funnel:
        limit = f", within {metric.within} of the first" if metric.within else ""
        yield f"A user counts once, by how many of these steps they took in order{limit}: {_listing(metric.funnel)}."
    if metric.entry:
        first = f"event where {_code(metric.entry.where)}" if metric.entry.where else "event"
        yield f"A user counts from the window of their first {first}, until away for {metric.entry.forget_after}."
    for field in metric.by:
        yield f"By {_field(spec, field)}: {_describe_keys(spec, name, field)}"
    if metric.totals:
        yield f"With totals {'; '.join(f'by {_listing(by)}' if by else 'over everything' for by in metric.totals)}."
    if metric.per_user:
        yield f"A user's events for a key become one value: their {metric.per_user}."
    if metric.value:
        limit = f", held between {metric.value_range[0]:g} and {metric.value_range[1]:g}" if metric.value_range else ""
        yield f"The value is {_field(spec, metric.value)}{limit}."
    yield spending_for(metric).describe_bounds()


def _describe_keys(spec: Spec, name: str, field: str) -> str:
    metric = spec.metrics[name]
    if field not in metric.listed_by:
        return (
            "**its values come from the events, and are published as text** once enough users share them. The chance "
            "that a value of one user alone is shown is part of δ."
            + " A value that was shown stays."
            * bool(metric.remember)
        )
    if field not in metric.lists:
        return f"the {spec.key_count(name):,} keys of {_code(metric.keys_file)}, which are public."
    values = metric.lists[field]
    more = f" and {len(values) - _KEYS_SHOWN:,} more" if len(values) > _KEYS_SHOWN else ""
    return f"{_listing(values[:_KEYS_SHOWN])}{more}. The list is public."


def _held(spec: Spec) -> Iterator[str]:
    longest = max((metric.window for metric in spec.metrics.values()), key=lambda span: span.typical)
    lines = [
        "A keyed hash of the id, never the id. The key is in the ledger, so the operator can test a guess: this is "
        "pseudonymous data, and not anonymous.",
        "With it, the windows, keys and exact values of the user's events, until each window is released. That is up "
        f"to {longest} and {spec.stream.grace} of grace, and longer while the service is stopped. `run` holds these "
        "only in memory.",
    ]
    if carrying := [name for name, metric in spec.metrics.items() if spending_for(metric).carries]:
        lines.append(
            f"For {_listing(carrying)}, how much the user has contributed so far, until the last release of the period "
            f"({spec.budget.period}), a release of a later one, or the metric's removal."
        )
    if ordered := [name for name, metric in spec.metrics.items() if metric.funnel or metric.entry]:
        lines.append(f"For {_listing(ordered)}, also the events' exact times, and values that no list of keys has.")
    for name, metric in spec.metrics.items():
        if metric.entry:
            fields = "".join(f", its {_field(spec, field)}" for field in metric.entry_fields)
            lines.append(
                f"For {_code(name)}, the window of the user's entry{fields}, and the time of their latest event. This "
                f"**outlasts periods**, until the user has sent nothing for {metric.entry.forget_after}. It is deleted "
                "within a quarter of that and three windows more, with the metric's last release, or on its removal."
            )
    lines.append(
        "Redis's files keep what it has deleted until it next rewrites them, and backups for as long as you do."
    )
    yield "\n".join(f"- {line}" for line in lines)
    yield (
        "One user's data cannot be erased on request before those times. Releases are kept for good and never change; "
        "the guarantee above is what limits what they say about anyone."
    )
