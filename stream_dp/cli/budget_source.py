"""Where `stream-dp budget` gets its answers: from the ledger itself, or from a running service."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from stream_dp.cli import options

if TYPE_CHECKING:
    from stream_dp.client import Client
    from stream_dp.store.ledger.ledger import Ledger


class FromLedger:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def statuses(self) -> list[dict[str, Any]]:
        from stream_dp.reports.budgets import budget_statuses

        return budget_statuses(self._ledger)

    def losses(self) -> dict[str, Any]:
        from stream_dp.reports.budgets import budget_names
        from stream_dp.reports.losses import losses

        return losses(self._ledger, budget_names(self._ledger))

    def charges(self, name: str) -> Iterator[dict[str, Any]]:
        from stream_dp.store.ledger.charges import charges_after, statement_line

        return (statement_line(name, charge) for charge in charges_after(self._ledger, name))

    def verification(self, name: str) -> dict[str, Any]:
        from stream_dp.reports.verification import verify_budget

        return verify_budget(self._ledger, name)


class FromService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def statuses(self) -> list[dict[str, Any]]:
        return self._client.budgets()

    def losses(self) -> dict[str, Any]:
        result: dict[str, Any] = self._client._json("GET", "/v1/losses")
        return result

    def charges(self, name: str) -> Iterator[dict[str, Any]]:
        after = 0
        while after is not None:
            page = self._client._json("GET", f"/v1/budgets/{name}/charges", params={"after": after})
            yield from page["charges"]
            after = page["next"]

    def verification(self, name: str) -> dict[str, Any]:
        result: dict[str, Any] = self._client._json("GET", f"/v1/budgets/{name}/verification")
        return result


Source = FromLedger | FromService


@contextmanager
def open_source(
    url: str | None, state: str | None, redis: str | None, storage: str | None, assume_durable: bool
) -> Iterator[Source | None]:
    """None for a state folder that has never held a ledger, since looking should not create one."""
    options.check_one_source(url)
    if url is not None:
        from stream_dp.client import Client

        with Client(url, retry_for=2) as client:
            yield FromService(client)
    elif (location := options.location(state, redis, False, storage, assume_durable)).is_unused:
        yield None
    else:
        with location.open() as ledger:
            yield FromLedger(ledger)
