"""A plan in a line a metric, for the terminal and for notebooks."""

from __future__ import annotations

from collections.abc import Iterator

from stream_dp.analysis.plan import MetricPlan, Plan
from stream_dp.showing.html import html_columns, html_page
from stream_dp.showing.numbers import rounded


class SummarisedPlan(Plan):
    """A notebook shows it as a table."""

    def _repr_html_(self) -> str:
        return html_page(title(self), [html_columns(columns(self), 2)], [*notes(self), *self.warnings])


def title(plan: Plan) -> str:
    budget = plan.budget
    period = f"{'each ' if budget['renew'] else ''}{budget['period']}"
    return f"budget {budget['name']}: ε = {budget['epsilon']:g}, δ = {budget['delta']:g} for {period}"


def _margin(metric: MetricPlan) -> str:
    if metric.statistic not in metric.margin:
        return "withheld"
    if metric.relative is not None:
        return f"± {rounded(100 * metric.relative, 10 * metric.relative)}%"
    return f"± {rounded(metric.margin[metric.statistic], metric.margin[metric.statistic] / 2)}"


def _smallest_key(metric: MetricPlan) -> str:
    if metric.smallest_key is None:
        return "none"
    shown_from = metric.discovery.users_95 if metric.discovery and not metric.from_releases else 0
    if shown_from > metric.smallest_key:
        return f"{shown_from:,} users, to be shown"
    return f"{metric.smallest_key:,} {metric.key_unit}"


def _needed(metric: MetricPlan) -> str:
    if not metric.wanted_margin:
        return ""
    unknown = "a first release" if metric.relative is not None else "more than any share"
    return f"± {metric.wanted_margin:g} needs {f'{100 * metric.needed_share:.3g}%' if metric.needed_share else unknown}"


def columns(plan: Plan) -> dict[str, list[str]]:
    """The first two are text. A column that says nothing is left out."""
    metrics = list(plan.metrics.values())
    found = {
        "metric": list(plan.metrics),
        "statistic": [each.statistic for each in metrics],
        "share": [f"{each.share:.1%}" for each in metrics],
        "margin": list(map(_margin, metrics)),
        "smallest key within 5%": list(map(_smallest_key, metrics)),
        "follows a change in": [f"{4 * each.check_stddev:,.0f} users" if each.check_stddev else "" for each in metrics],
        "wanted": list(map(_needed, metrics)),
    }
    return {name: cells for name, cells in found.items() if any(cells)}


def notes(plan: Plan) -> Iterator[str]:
    metrics = plan.metrics.values()
    yield "A margin is half a 95% interval."
    if any(each.from_releases for each in metrics):
        others = [name for name, each in plan.metrics.items() if not each.from_releases]
        yield f"Margins follow from the latest releases{', but for ' * bool(others)}{', '.join(others)}."
    if any(each.check_stddev and not each.from_releases for each in metrics):
        yield "Until there are releases, automatic bounds are planned for users with one event in every window."
    if any(each.statistic not in each.stddev or each.relative for each in metrics if not each.from_releases):
        yield "Where it depends on the key, the margin is that of one with 1,000 events."
    for name, each in plan.metrics.items():
        if each.dates:
            yield f"{name} runs {each.dates}, and has a share only in the periods that pay for its windows."
    if not plan.margins_fit:
        remedy = f"a new budget with ε = {plan.needed_epsilon:g} would do" if plan.needed_epsilon else "no ε would do"
        yield f"The margins do not all fit: {remedy}. Or widen some, or lengthen their windows."
    elif any(abs(plan.metrics[name].share - share) > 1e-9 for name, share in plan.advised_shares.items()):
        yield "`stream-dp plan --shares` prints the spec with the shares that the margins need."
