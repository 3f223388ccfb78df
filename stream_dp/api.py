"""The Python functions: plan a spec, run it on files or a table, and estimate from releases or add them up."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from stream_dp.analysis.plan import Plan
from stream_dp.analysis.rollup import RollupChoice, roll_up
from stream_dp.errors import UsageError
from stream_dp.release import Release
from stream_dp.spec.fields import listed
from stream_dp.spec.load import load_spec
from stream_dp.spec.model import Spec

if TYPE_CHECKING:
    import pyarrow as pa
    from matplotlib.figure import Figure

    from stream_dp.client import Client

SpecLike = Spec | str | os.PathLike[str] | Mapping[str, Any]


def _spec(spec: SpecLike) -> Spec:
    return spec if isinstance(spec, Spec) else load_spec(spec)


def plan(
    spec: SpecLike,
    *,
    state: str | os.PathLike[str] | None = None,
    redis: str | None = None,
    client: Client | None = None,
) -> Plan:
    """The noise and intervals that a spec gives, and the shares that its margins need. It spends nothing.

    Given a ledger (`state` or `redis`) or a service (`client`), it goes by the latest releases. It never reads events.
    """
    from stream_dp import histories
    from stream_dp.analysis.advised_plan import advised_plan

    checked = _spec(spec)
    if client is not None:
        return advised_plan(checked, histories.from_service(checked, client))
    if state is not None or redis is not None:
        from stream_dp.store.location import Location

        if not (location := Location(state, redis)).is_unused:
            with location.open() as ledger:
                return advised_plan(checked, histories.from_ledger(checked, ledger))
    return advised_plan(checked)


def run(
    spec: SpecLike,
    data: object,
    *,
    start: str | date,
    end: str | date,
    metrics: Sequence[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    redis: str | None = None,
    new_budget: bool = False,
    amend: bool = False,
    storage: str | os.PathLike[str] | None = None,
    assume_durable: bool = False,
    ray: str | None = None,
    shards: int | None = None,
    memory: str | int | None = None,
    skip_bad_rows: bool = False,
    allow_empty: bool = False,
    require_input: bool = False,
    dry_run: bool = False,
) -> list[Release]:
    """Release the windows that lie wholly in [start, end), and charge the budget for those that are new.

    `data` is a path or a list of paths; an Arrow, pandas or polars table; or an iterable of dictionaries.
    The other arguments are those of `stream-dp run`. A window that cannot be paid for comes back with
    status "withheld".
    """
    from stream_dp.engine.cluster.actors import Cluster
    from stream_dp.engine.limits import Limits, memory_size
    from stream_dp.engine.run import job
    from stream_dp.store.location import Location

    location = Location(state, redis, new_budget, storage, assume_durable)
    checks = job.Checks(skip_bad_rows, allow_empty, dry_run, Limits(memory=memory_size(memory)), require_input, amend)
    names = None if metrics is None else list(map(str, listed(metrics)))
    documents = job.run(_spec(spec), data, (start, end), location, Cluster(ray, shards), checks, metrics=names)
    return [Release.from_json(document) for document in documents]


def estimate(releases: Iterable[Release], *, hindsight: bool = False) -> list[Release]:
    """The best guess at the true values behind each release, in the same shape and order. It costs nothing.

    Each estimate uses its own release and those of the metric's earlier windows, and with `hindsight` the later ones.
    """
    from stream_dp.analysis.estimates.estimator import estimate_all

    return estimate_all(releases, hindsight)


def compare(
    release: Release, control: str | int | bool, *, field: str | None = None, step: int | None = None
) -> pa.Table:
    """A row for each key but the control, with its `difference` from that and its `relative` difference.

    The 95% intervals cover both sampling and noise. `field` names the key field with the variants, if several have the
    control. A funnel is compared on the users who reached its last step, or `step`. It costs nothing. Raises
    ComparisonError, with the reason, for a release that does not have one value for each user.
    """
    from stream_dp.analysis.comparison.compare import comparison
    from stream_dp.analysis.comparison.table import comparison_table

    if not isinstance(release, Release):
        raise UsageError(f"compare takes one release, such as releases[-1], and not a {type(release).__name__}")
    return comparison_table(comparison(release, control, field, step))


def retention(releases: Iterable[Release]) -> pa.Table:
    """A row for each cohort, key and age: the cohort's `size`, its `users` at that age, and their `rate`.

    The releases, or estimates, are those of a metric with `entry.age` in `by`. It costs nothing.
    """
    from stream_dp.analysis.retention import retention_table

    return retention_table(releases)


def rollup(
    releases: Iterable[Release],
    *,
    by: Sequence[str] | None = None,
    stats: Sequence[str] | None = None,
    where: Mapping[str, Sequence[Any]] | None = None,
) -> Release:
    """Add up releases of one metric, over their windows and over the key fields that are not in `by`.

    It costs nothing. Raises RollupError, with the reason, for what does not add up.
    """
    selection = RollupChoice(
        None if by is None else list(map(str, listed(by))),
        None if stats is None else list(map(str, listed(stats))),
        {name: listed(values) for name, values in (where or {}).items()},
    )
    return roll_up(releases, selection)


def to_table(releases: Iterable[Release], *, by: Sequence[str] | None = None) -> pa.Table:
    """One Arrow table, with a row for each window, level and key.

    The numbers of `totals` have columns of their own, such as `total_count`, so no sum adds a key to its total. `by`
    picks the one level that has those fields, with plain names.
    """
    from stream_dp.notebook.table import table_of

    return table_of(releases, None if by is None else list(map(str, listed(by))))


def plot(
    releases: Iterable[Release], *, stats: Sequence[str] | None = None, keys: Sequence[str] | None = None
) -> Figure:
    """A matplotlib figure with a panel for each metric and statistic: a series, funnel, histogram or cohort table.

    It draws the six largest keys, or `keys`, in which the values of several fields are joined by ", ".
    """
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("plot needs matplotlib; install stream-dp with its `plot` extra")
    from stream_dp.notebook.plotting import figure_of

    return figure_of(releases, *(None if each is None else list(map(str, listed(each))) for each in (stats, keys)))
