"""One ledger's files. Each is compressed, written once, and read only if it matches the digest in its pointer."""

from __future__ import annotations

import errno
import hashlib
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec

from stream_dp.errors import LedgerError, UnavailableError
from stream_dp.s3.faults import is_refusal
from stream_dp.store.storage.backends import open_backend

DISK_IS_FULL = "its disk is full"
_CAUSES = {errno.ENOSPC: DISK_IS_FULL, errno.EDQUOT: DISK_IS_FULL, errno.EEXIST: "it is not a folder"}


class StorageUnavailableError(UnavailableError):
    """The storage as a whole cannot be used just now, so nothing is known about any one file."""


class StorageRefusedError(StorageUnavailableError):
    """The keys or their rights are wrong. A service waits for them to be mended, and a command stops."""


class DamagedFileError(LedgerError):
    """The storage is there, and a file in it is missing or altered."""


class Pointer(msgspec.Struct, frozen=True):
    """`sha256` is of the file as stored, and `size` is that of its content once decompressed."""

    name: str
    sha256: str
    size: int

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, stored: bytes) -> Pointer:
        return msgspec.json.decode(stored, type=cls)


class Storage:
    """Public files are under `releases/` and all others under `secret/`, each below the ledger's id.

    An empty file, the mark, shows that this is the ledger's storage. Without it, a volume that is not mounted or a
    folder that a node does not share would look like files that are lost. `on_write_fault` is told why a write or
    a delete failed.
    """

    def __init__(self, location: str, ledger_id: str, on_write_fault: Callable[[str], None]) -> None:
        self.location = location
        self.backend = open_backend(location)
        self.on_write_fault = on_write_fault
        self._id = ledger_id
        self._secrets = f"secret/{ledger_id}"
        self._mark = f"{self._secrets}/mark"

    def releases(self, stream: str) -> Directory:
        return Directory(self, f"releases/{self._id}/{stream}", private=False)

    def checkpoints(self, stream: str, partition: int) -> Directory:
        return Directory(self, f"{self._secrets}/checkpoints/{stream}/{partition}", private=True)

    def journals(self, stream: str) -> Directory:
        return Directory(self, f"{self._secrets}/journals/{stream}", private=True)

    def mark(self) -> None:
        with self.faults():
            self.backend.write(self._mark, memoryview(b""), private=True)

    def write(self, name: str, data: memoryview, private: bool) -> None:
        """A storage that goes away meanwhile is not made anew, so no exact data is left on a bare mount point."""
        self.require_mark()
        try:
            with self.faults():
                self.backend.write(name, data, private, self._secrets if private else "")
        except StorageUnavailableError:
            # If the mark is gone, that is the cause to name.
            self.require_mark()
            raise
        self.require_mark()

    def require_mark(self) -> None:
        with self.faults():
            if self.backend.exists(self._mark):
                return
        raise StorageUnavailableError(
            f"the storage at {self.location} lacks {self._mark}, so it is not this ledger's. Every process and Ray "
            "node must see the same storage: mount it, name it with --storage, or copy all its files here"
        )

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = _CAUSES.get(error.errno or 0) or error.strerror or str(error)[:400]
            kind = StorageRefusedError if error.errno == errno.EACCES or is_refusal(error) else StorageUnavailableError
            raise kind(f"the storage at {self.location} cannot be used: {cause}") from None


@dataclass(frozen=True)
class Directory:
    """The files of one kind, for one stream."""

    storage: Storage
    path: str
    private: bool

    def write(self, stem: str, suffix: str, content: bytes | memoryview) -> Pointer:
        """Returns once the file is durable. Its name is `stem`, a dot, something random and `suffix`."""
        import pyarrow

        data = memoryview(pyarrow.Codec("zstd").compress(content))
        pointer = Pointer(f"{stem}.{secrets.token_hex(8)}{suffix}.zst", hashlib.sha256(data).hexdigest(), len(content))
        try:
            self.storage.write(f"{self.path}/{pointer.name}", data, self.private)
        except StorageUnavailableError as error:
            self.storage.on_write_fault(str(error))
            raise
        return pointer

    def read(self, pointer: Pointer) -> bytes:
        import pyarrow

        name = f"{self.path}/{pointer.name}"
        data = self._fetch(name)
        if data is None:
            # The file is lost only if the storage is there both before and after a second try.
            self.storage.require_mark()
            data = self._fetch(name)
        if data is None or hashlib.sha256(data).hexdigest() != pointer.sha256:
            self.storage.require_mark()
            fault = "is missing" if data is None else "has been altered"
            raise DamagedFileError(f"{name} in the storage at {self.storage.location} {fault}; bring that file back")
        content: bytes = pyarrow.Codec("zstd").decompress(data, pointer.size, asbytes=True)
        return content

    def _fetch(self, name: str) -> bytes | None:
        with self.storage.faults(), suppress(FileNotFoundError):
            return self.storage.backend.read(name)
        return None

    def names(self) -> list[str]:
        with self.storage.faults():
            return self.storage.backend.names_in(self.path)

    def delete(self, name: str) -> None:
        try:
            with self.storage.faults():
                self.storage.backend.delete(f"{self.path}/{name}")
        except StorageUnavailableError as error:
            # Callers try again later without a word, and meanwhile users' exact data is kept.
            self.storage.on_write_fault(f"a file in {self.path} could not be deleted, because {error}")
            raise
