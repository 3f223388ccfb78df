"""A note of which ledgers hold each budget. A second ledger would draw the same windows again, with fresh noise."""

from __future__ import annotations

import fcntl
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stream_dp.errors import UsageError


@dataclass(frozen=True)
class KnownBudgets:
    """Each budget has a folder, with a file for each of its ledgers that is named by its id and says where it is.

    `place` is where this ledger is. Without a writable folder nothing is noted.
    """

    folder: Path
    place: str
    allows_second: bool

    def check(self, budgets: Iterable[str], ledger_id: str | None) -> None:
        for budget in () if self.allows_second else budgets:
            if (places := self._places(budget)) and ledger_id not in places:
                raise UsageError(
                    f"budget {budget} already has a ledger in {' and in '.join(dict.fromkeys(places.values()))}, and "
                    f"the ledger now in {self.place} is another one, so it would spend the budget a second time. "
                    "Use the first ledger; or, if this is other data or you accept the added loss, pass "
                    "--new-budget once. Nothing was spent"
                )

    def note(self, budgets: Iterable[str], ledger_id: str) -> None:
        """Checks again, since of two ledgers that start at once only one is the first."""
        with suppress(OSError):
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with (self.folder / ".lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                for budget in budgets:
                    self.check([budget], ledger_id)
                    (self.folder / budget).mkdir(exist_ok=True)
                    (self.folder / budget / ledger_id).write_text(self.place, errors="replace")

    def _places(self, budget: str) -> dict[str, str]:
        with suppress(OSError):
            return {path.name: path.read_text(errors="replace") for path in sorted((self.folder / budget).iterdir())}
        return {}
