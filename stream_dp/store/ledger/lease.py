"""The right to close a stream's windows. It expires unless renewed, and its epoch fences out past holders."""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
import threading

from stream_dp.errors import LeaseError, ServiceError, UnavailableError
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.ledger import Ledger

LEASE_SECONDS = 10.0


class Lease:
    """One term. `role` is the command that holds it: `serve` or `run`."""

    def __init__(self, ledger: Ledger, stream: str, role: str, seconds: float = LEASE_SECONDS) -> None:
        self._ledger = ledger
        self._keys = StreamKeys(stream)
        self._role = role
        self.seconds = seconds
        self._holder = f"{role} on {socket.gethostname()}, process {os.getpid()}, term {secrets.token_hex(6)}"
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._keep, name=f"lease-{stream}", daemon=True)
        self._fault: ServiceError | None = None
        self.epoch = 0
        self.rival = ""

    def _ask(self, action: str) -> bool:
        args = [action, self._holder, int(self.seconds * 1000), int(self._role == "serve")]
        verdict, reply = self._ledger.script("lease", [self._keys.stream, self._keys.lease], args)
        if verdict == "held":
            self.epoch = int(reply[0])
        elif verdict == "taken":
            self.rival = reply[0].decode()
        return verdict == "held"

    def take(self) -> bool:
        """Start the term, unless `rival` holds the lease. It is then renewed until `leave`."""
        if not self._ask("take"):
            return False
        self._renewer.start()
        return True

    def _keep(self) -> None:
        while self._fault is None and not self._ended.wait(self.seconds / 4):
            try:
                if not self._ask("renew"):
                    self._fault = LeaseError(f"the lease passed to {self.rival}")
            except UnavailableError:
                continue
            except ServiceError as error:
                self._fault = error

    def check(self) -> None:
        """Raise if the term is known to be over. Safety does not rest on this, but on the epoch."""
        if self._fault is not None:
            raise self._fault

    def leave(self) -> None:
        self._ended.set()
        if self._renewer.ident is not None:
            self._renewer.join()
            with contextlib.suppress(ServiceError):
                self._ask("leave")


def note_ingesting(ledger: Ledger, *streams: str) -> float:
    """Keep `run` off the windows that are open now. Returns the seconds since any `serve` said this of the first."""
    keys = [StreamKeys(stream).stream for stream in streams]
    _, [silence] = ledger.script("lease", keys, ["ingest", "", int(LEASE_SECONDS * 1000), 1])
    return int(silence) / 1000


def lease_holder(ledger: Ledger, stream: str) -> str | None:
    with ledger.server.commands() as client:
        holder = client.get(StreamKeys(stream).lease)
    return holder.decode() if holder else None
