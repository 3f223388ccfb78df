"""A `redis-server` of our own, in a state folder. The first process in starts it, and the last out stops it."""

from __future__ import annotations

import contextlib
import fcntl
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from urllib.parse import quote

from stream_dp.errors import ServiceError, UnavailableError, UsageError
from stream_dp.store.disk import is_disk_full
from stream_dp.store.redis.connection import REQUIRED_SETTINGS, Server

_LONGEST_SOCKET_PATH = 100
_START_SECONDS, _POLL_SECONDS = 120, 0.003


def find_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def _install_command() -> str:
    if sys.platform == "darwin":
        return "brew install redis"
    commands = {
        "dnf": "sudo dnf install valkey",
        "pacman": "sudo pacman -S valkey",
        "apk": "sudo apk add redis",
    }
    return next((c for tool, c in commands.items() if shutil.which(tool)), "sudo apt-get install redis-server")


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class EmbeddedServer:
    """Three file locks, all of which the system frees when their holder dies.

    `door.lock` lets one process at a time come or go. `users.lock` is shared by all who use the server.
    `server.lock` is held by the server itself, so that two never write the same files.
    """

    def __init__(self, state: Path) -> None:
        self._folder = state.resolve() / "redis"
        self._process: subprocess.Popen[bytes] | None = None
        try:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._users = (self._folder / "users.lock").open("ab")
        except OSError as error:
            raise UsageError(f"{state} cannot hold the ledger ({error.strerror}); choose another --state") from None
        with self._door():
            self._socket = self._choose_socket(alone=_try_lock(self._users) and not self._running())
            fcntl.flock(self._users, fcntl.LOCK_SH)
        self.server = Server(f"unix://{quote(str(self._socket))}", folder=self._folder)

    @contextlib.contextmanager
    def _door(self) -> Iterator[None]:
        with (self._folder / "door.lock").open("ab") as door:
            fcntl.flock(door, fcntl.LOCK_EX)
            yield

    def _running(self) -> bool:
        with (self._folder / "server.lock").open("ab") as lock:
            return not _try_lock(lock)

    def _choose_socket(self, alone: bool) -> Path:
        beside, note = self._folder / "redis.sock", self._folder / "socket-path"
        if len(bytes(beside)) <= _LONGEST_SOCKET_PATH:
            return beside
        if alone or not note.exists():
            note.write_text(tempfile.mkdtemp(prefix="stream-dp-", dir="/tmp"))
        return Path(note.read_text()) / "redis.sock"

    def revive(self) -> None:
        """Start the server unless it is running."""
        with self._door(), (self._folder / "server.lock").open("ab") as lock:
            if not _try_lock(lock):
                return
            program = find_server()
            if program is None:
                raise ServiceError(
                    f"the ledger needs redis-server or valkey-server on PATH. Install it with "
                    f"`{_install_command()}`, or pass --redis URL, or --state memory for a trial"
                )
            settings = REQUIRED_SETTINGS | {
                "port": "0",
                "unixsocket": str(self._socket),
                "unixsocketperm": "600",
                "save": "",
                "logfile": "redis.log",
            }
            if self._process:
                self._process.wait()
            # In a session of its own, Ctrl-C does not stop it before its users have finished.
            self._process = subprocess.Popen(
                [program, *(word for name, value in settings.items() for word in (f"--{name}", value))],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def start(self) -> None:
        self.revive()
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                self.server.fields("stream-dp:nothing")
                return
            except UnavailableError:
                with self._door():
                    stopped = not self._running()
                if stopped or time.monotonic() > deadline:
                    cause = ", and its disk is full" if is_disk_full(self._folder) else ""
                    raise ServiceError(f"Redis did not start{cause}; see {self._folder / 'redis.log'}") from None
                time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        with self._door(), self._users:
            if _try_lock(self._users):
                self._stop()
        self.server.close()

    def _stop(self) -> None:
        deadline = time.monotonic() + 10
        while self._running() and time.monotonic() < deadline:
            with contextlib.suppress(ServiceError), self.server.commands() as client:
                client.shutdown()
            time.sleep(_POLL_SECONDS)
        if self._process:
            self._process.kill()
            self._process.wait()
        if self._socket.parent != self._folder and not self._running():
            shutil.rmtree(self._socket.parent, ignore_errors=True)
