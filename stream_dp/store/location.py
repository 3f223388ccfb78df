"""The three places where a ledger can be: a state folder, the user's own Redis, or memory."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from stream_dp.errors import LedgerError, ServiceError, UsageError
from stream_dp.filesystem import is_s3
from stream_dp.store.ledger.known_budgets import KnownBudgets
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.witness import Witness
from stream_dp.store.redis.connection import Server
from stream_dp.store.redis.embedded import EmbeddedServer
from stream_dp.store.storage.choice import StorageChoice
from stream_dp.user_state import notes_folder

log = logging.getLogger(__name__)

MEMORY = "memory"


def default_state() -> Path:
    return platformdirs.user_state_path("stream-dp")


@dataclass(frozen=True)
class Location:
    """A `throwaway` state folder holds made-up data, and leaves no note in the user's state directory."""

    state: str | os.PathLike[str] | None = None
    redis: str | None = field(default=None, repr=False)
    new_budget: bool = False
    storage: str | os.PathLike[str] | None = None
    assume_durable: bool = False
    throwaway: bool = False

    def __post_init__(self) -> None:
        if self.state is not None and self.redis is not None:
            raise UsageError("--state and --redis each name a ledger; pass only one")
        if "" in (self.state, self.redis):
            raise UsageError("--state or --redis is empty; name the ledger, or leave the option out")
        if self.storage is not None:
            if self.in_memory:
                raise UsageError("--state memory keeps nothing on disk; leave out --storage")
            if not os.fspath(self.storage) or ("://" in os.fspath(self.storage) and not is_s3(self.storage)):
                raise UsageError("--storage is a folder or s3://BUCKET/PATH")

    @property
    def in_memory(self) -> bool:
        return self.state == MEMORY

    @property
    def folder(self) -> Path | None:
        """The state folder, if the ledger is in one."""
        if self.redis is not None or self.in_memory:
            return None
        return default_state() if self.state is None else Path(self.state).expanduser()

    @property
    def estimators_folder(self) -> Path | None:
        """Where `run --estimates` keeps what it has learnt from earlier releases."""
        return None if self.in_memory else (self.folder or default_state()) / "estimators"

    @property
    def is_unused(self) -> bool:
        """Whether this is a state folder that has never held a ledger."""
        return self.folder is not None and not any((self.folder / name).exists() for name in ("redis", "seen"))

    @property
    def _storage_choice(self) -> StorageChoice:
        return StorageChoice(_in_full(self.storage), _in_full(self.folder and self.folder / "storage"))

    @contextmanager
    def open(self) -> Iterator[Ledger]:
        with ExitStack() as stack:
            if self.folder is not None:
                yield self._open_folder(self.folder, stack)
                return
            server = Server(self.redis, self.assume_durable)
            stack.callback(server.close)
            if self.in_memory:
                log.warning(
                    "this is a trial in memory: the budget is forgotten on exit, so do not publish "
                    "results from real data"
                )
                yield Ledger(server)
            else:
                server.check_durable()
                witnesses = [Witness(default_state() / "seen-remote"), Witness(notes_folder() / "ledgers")]
                # Here no budget is ever created without --new-budget, so one that exists has been allowed.
                known = KnownBudgets(notes_folder() / "budgets", f"Redis at {server.address}", allows_second=True)
                yield Ledger(server, witnesses, self.new_budget, self._storage_choice, known)

    def _open_folder(self, folder: Path, stack: ExitStack) -> Ledger:
        embedded = EmbeddedServer(folder)
        stack.callback(embedded.close)
        embedded.start()
        embedded.server.check_durable()
        stack.enter_context(_kept_alive(embedded))
        witnesses, known = [Witness(folder / "seen")], None
        seen = witnesses[0].ledgers()
        if not self.throwaway:
            witnesses.append(Witness(notes_folder() / "ledgers"))
            known = KnownBudgets(notes_folder() / "budgets", str(folder.resolve()), self.new_budget)
        ledger = Ledger(embedded.server, witnesses, storage=self._storage_choice, known=known)
        if seen and ledger.id not in seen and not self.new_budget:
            raise LedgerError(
                f"the ledger in {folder} has been wiped or replaced, and its charges are forgotten. Bring "
                "back its data, or pass --new-budget to accept that the earlier privacy loss is not counted"
            )
        return ledger


def _in_full(location: str | os.PathLike[str] | None) -> str | None:
    """As a process with another working directory would have to name it."""
    if location is None:
        return None
    return os.fspath(location).rstrip("/") if is_s3(location) else str(Path(location).expanduser().absolute())


@contextmanager
def _kept_alive(embedded: EmbeddedServer) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            with suppress(ServiceError, OSError):
                embedded.revive()

    thread = threading.Thread(target=watch, name="redis-watch", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
