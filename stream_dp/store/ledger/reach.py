"""Finds out whether other processes can read and write this ledger's journals, by having them try.

A process is handed the ledger, and so Redis's URL with its password, only if the ledger's addresses mean there what
they mean here. Keys for S3 never travel: each machine uses its own.
"""

from __future__ import annotations

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Protocol, TypeVar

from stream_dp.errors import ServiceError
from stream_dp.filesystem import is_s3
from stream_dp.s3.clients import configured_endpoint
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.journal_files import write_record
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.storage.files import Pointer, Storage

R = TypeVar("R")

# No metric can have this name. So no journal points to a trial's file, and upkeep deletes one that a crash leaves.
_TRIAL = "@trial"


class Elsewhere(Protocol):
    def __call__(self, action: Callable[[], R], /) -> Sequence[R]:
        """Run the action in each of the other processes, and return their answers."""


def why_out_of_reach(ledger: Ledger, stream: str, epoch: int, elsewhere: Elsewhere) -> str | None:
    """None if every process reaches the ledger and its storage. The caller holds the stream's lease, in `epoch`."""
    if ledger.server.in_memory:
        return "the ledger is in this process's memory"
    if is_local_only(ledger.server.address) and set(elsewhere(network_identity)) != {network_identity()}:
        return f"Redis at {ledger.server.address} can be reached from this machine only"
    storage = ledger.storage()
    location = storage.location if storage else None
    if location and is_s3(location) and set(elsewhere(configured_endpoint)) != {configured_endpoint()}:
        return "a node has another AWS_ENDPOINT_URL than this process"
    if fault := next(filter(None, elsewhere(partial(_try_redis, ledger, stream, epoch))), None):
        return fault
    return _exchange_files(ledger, location, stream, epoch, elsewhere) if location else None


def is_local_only(address: str) -> bool:
    """On another machine, a socket's path or a loopback address would lead to some other server. In doubt, yes."""
    if address.startswith("/"):
        return True
    try:
        found = [ip_address(each[4][0]) for each in socket.getaddrinfo(address.rpartition(":")[0], None)]
    except (OSError, ValueError):
        return True
    plain = [getattr(each, "ipv4_mapped", None) or each for each in found]
    return any(each.is_loopback or each.is_unspecified for each in plain)


def network_identity() -> tuple[str, ...]:
    """Equal for processes that share a loopback interface. On Linux it tells containers and namesakes apart."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/net").readlink())
    return (socket.gethostname(),)


def _try_redis(ledger: Ledger, stream: str, epoch: int) -> str | None:
    try:
        [fields] = ledger.read([StreamKeys(stream).stream])
    except ServiceError as error:
        return str(error)
    return None if fields.get("epoch") == str(epoch) else f"a node finds another Redis at {ledger.server.address}"


def _exchange_files(ledger: Ledger, location: str, stream: str, epoch: int, elsewhere: Elsewhere) -> str | None:
    """A new file goes each way. A node's own copy of the storage has the mark too, but would keep records to itself."""
    files, written = _storage_on_trial(ledger, location).journals(stream), []
    try:
        written.append(own := _write_trial(ledger, location, stream, epoch))
        answers = elsewhere(partial(_answer_trial, ledger, location, stream, epoch, own))
        written += [answer for answer in answers if isinstance(answer, Pointer)]
        for answer in answers:
            if isinstance(answer, str):
                return answer
            files.read(answer)
    except ServiceError as error:
        return str(error)
    finally:
        for pointer in written:
            with suppress(ServiceError):
                files.delete(pointer.name)
    return None


def _answer_trial(ledger: Ledger, location: str, stream: str, epoch: int, asked: Pointer) -> Pointer | str:
    """Returns a file of this process's own, or what went wrong."""
    try:
        _storage_on_trial(ledger, location).journals(stream).read(asked)
    except ServiceError:
        return f"a node cannot read a new file in the storage at {location}"
    try:
        return _write_trial(ledger, location, stream, epoch)
    except ServiceError:
        return f"a node cannot write to the storage at {location}"


def _write_trial(ledger: Ledger, location: str, stream: str, epoch: int) -> Pointer:
    return write_record(ledger, _storage_on_trial(ledger, location), stream, epoch, _TRIAL, 0, _TRIAL.encode())


def _storage_on_trial(ledger: Ledger, location: str) -> Storage:
    """A trial that fails is no fault of the storage, so monitors and senders do not hear of it."""
    return Storage(location, ledger.id or "", on_write_fault=lambda message: None)
