"""What `plan` may learn from a ledger or a service. It reads only what has been published, so it costs nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from stream_dp.analysis.advised_plan import History
from stream_dp.release import Release
from stream_dp.spec.model import Spec

if TYPE_CHECKING:
    from stream_dp.client import Client
    from stream_dp.store.ledger.ledger import Ledger

# So many releases are read, and then more, until they hold a profile of how active users are.
_COUNTS = (4, 16, 64, 256)


def _back_to_a_profile(latest: Callable[[str, int], list[Release]], metric: str) -> list[Release]:
    for count in _COUNTS:
        releases = latest(metric, count)
        bounds = [release.bounds for release in releases if release.bounds]
        if len(releases) < count or not bounds or any(each.get("profile", {}).get("windows", 0) > 1 for each in bounds):
            break
    return [each for each in releases if each.comparable_since == releases[-1].comparable_since]


def _history(spec: Spec, statuses: Iterable[Mapping[str, Any]], latest: Callable[[str, int], list[Release]]) -> History:
    if (status := next((each for each in statuses if each["name"] == spec.budget.name), None)) is None:
        return History()
    known = (each["metric"] for each in status["metrics"] if each["stream"] == spec.stream.name)
    return History(status, {name: _back_to_a_profile(latest, name) for name in known if name in spec.metrics})


def from_ledger(spec: Spec, ledger: Ledger) -> History:
    from stream_dp.reports.budgets import budget_statuses
    from stream_dp.store.ledger.releases import ReleaseStore

    store = ReleaseStore(ledger, spec.stream.name)

    def latest(metric: str, count: int) -> list[Release]:
        return [Release.from_json(store.get(sequence)) for sequence in store.last_sequences(metric, count)]

    return _history(spec, budget_statuses(ledger), latest)


def from_service(spec: Spec, client: Client) -> History:
    return _history(spec, client.budgets(), lambda metric, count: client._recent(spec.stream.name, metric, count))
