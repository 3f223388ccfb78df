"""One Redis server: its faults as our errors, and our scripts by name."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from operator import methodcaller
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stream_dp.errors import BacklogError, LedgerError, ServiceError, UnavailableError, UsageError
from stream_dp.store.disk import is_disk_full

log = logging.getLogger(__name__)

TIMEOUT = 5.0

# Without these, Redis can acknowledge a charge or an event and then forget it.
REQUIRED_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
# The log is trimmed with XTRIM MINID, which came in this version.
_OLDEST_VERSION = (6, 2)
# redis-py turns some codes into classes and strips them from the text. Before Redis 7, a fault inside a script has
# its code in the middle of the text. So both are looked for.
_PASSING_CLASSES = (redis.exceptions.MasterDownError, redis.exceptions.TryAgainError, redis.ReadOnlyError)
_PASSING_CODES = re.compile(r"\b(MISCONF|BUSY|MASTERDOWN|NOREPLICAS|READONLY|LOADING|TRYAGAIN)\b")


@cache
def _script(name: str) -> tuple[str, str]:
    folder = files("stream_dp.store.redis") / "lua"
    source = (folder / "prelude.lua").read_text() + (folder / f"{name}.lua").read_text()
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


def _is_passing(error: Exception) -> bool:
    return isinstance(error, _PASSING_CLASSES) or bool(_PASSING_CODES.search(str(error)))


def as_fields(flat: Sequence[bytes]) -> dict[str, str]:
    return {flat[i].decode(): flat[i + 1].decode() for i in range(0, len(flat), 2)}


class Server:
    """A server at a URL, or one in this process's memory. Pickling one connects anew.

    `assume_durable` accepts a server that hides its settings. `folder` is where its files are, if they are ours.
    """

    def __init__(self, url: str | None, assume_durable: bool = False, folder: Path | None = None) -> None:
        self._url = url
        self.assume_durable = assume_durable
        self.folder = folder
        self._is_version_checked = self._hides_settings = False
        if url is None:
            import fakeredis

            self.address = "memory"
            self._client: Any = fakeredis.FakeRedis(server=fakeredis.FakeServer(), max_connections=1024)
            return
        try:
            parts = urlsplit(url)
            # What messages show: the URL may hold a password.
            self.address = parts.path if parts.scheme == "unix" else f"{parts.hostname}:{parts.port or 6379}"
            # redis-py's own retries can write twice. Callers retry, and only what is safe to repeat.
            self._client = redis.Redis.from_url(
                url,
                retry=Retry(NoBackoff(), 0),
                socket_timeout=TIMEOUT,
                socket_connect_timeout=TIMEOUT,
                max_connections=1024,
            )
            self._client.connection_pool.make_connection()
        except (ValueError, TypeError, redis.RedisError):
            raise UsageError(
                "the Redis URL is not valid; write redis://HOST:PORT, rediss://:PASSWORD@HOST:PORT or "
                "unix:///PATH, with any special character in the password percent-encoded"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        assert self._url is not None, "a server in memory cannot be reached from another process"
        return Server, (self._url, self.assume_durable, self.folder)

    @property
    def in_memory(self) -> bool:
        return self._url is None

    @contextmanager
    def commands(self) -> Iterator[Any]:
        try:
            yield self._client
        except redis.AuthenticationError:
            raise ServiceError(f"Redis at {self.address} refused the password; check the URL") from None
        except (redis.ConnectionError, redis.TimeoutError, OSError) as error:
            if self.folder and is_disk_full(self.folder):
                raise UnavailableError(f"Redis at {self.address} is not available: its disk is full") from None
            raise UnavailableError(f"Redis at {self.address} is not available: {error}") from None
        except redis.RedisError as error:
            if isinstance(error, redis.OutOfMemoryError) or "OOM command" in str(error):
                raise BacklogError(
                    f"Redis at {self.address} is full. Only the events of open windows leave it by themselves: if "
                    "this lasts, the operator must raise its maxmemory, or move old releases out with --storage"
                ) from None
            kind = UnavailableError if _is_passing(error) else ServiceError
            raise kind(f"Redis at {self.address} refused a command: {str(error)[:200]}") from None

    def script(self, name: str, keys: Sequence[str], args: Sequence[Any]) -> tuple[str, list[Any]]:
        """Run a script. Returns its verdict and the rest of its reply."""
        source, digest = _script(name)
        with self.commands() as client:
            try:
                reply = client.evalsha(digest, len(keys), *keys, *args)
            except redis.exceptions.NoScriptError:
                reply = client.eval(source, len(keys), *keys, *args)
        return reply[0].decode(), reply[1:]

    def fields(self, key: str) -> dict[str, str]:
        with self.commands() as client:
            return {name.decode(): value.decode() for name, value in client.hgetall(key).items()}

    def now(self) -> int:
        """The server's clock, in nanoseconds. It is the only clock that closes windows."""
        with self.commands() as client:
            seconds, micros = client.time()
        return int(seconds) * 10**9 + int(micros) * 1000

    def info(self, section: str) -> dict[str, Any]:
        """Empty if the server does not say."""
        return {} if self.in_memory else self._unless_refused(lambda client: client.info(section))

    def _unless_refused(self, ask: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        with self.commands() as client:
            try:
                return ask(client)
            except redis.ResponseError as error:
                if _is_passing(error):
                    raise
                return {}

    def _check_version(self) -> None:
        version = str(self.info("server").get("redis_version", ""))
        if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_VERSION:
            raise ServiceError(
                f"Redis at {self.address} is version {version}, and stream-dp needs 6.2 or later, or Valkey. Get one "
                "from packages.redis.io, or with `conda install -c conda-forge redis-server`"
            )
        self._is_version_checked = True

    def _settings(self) -> dict[str, str]:
        """Those of the required settings that the server shows."""
        found: dict[str, str] = {}
        if not self._hides_settings:
            for name in REQUIRED_SETTINGS:
                found |= self._unless_refused(methodcaller("config_get", name))
        if found.keys() >= REQUIRED_SETTINGS.keys():
            return found
        if not self.assume_durable:
            raise LedgerError(
                f"Redis at {self.address} does not allow CONFIG GET, so its durability cannot be checked. Allow that "
                "command for this user. On a managed service that cannot, pass --assume-durable, but only if it never "
                "loses a write that it has acknowledged, even in a failover: a lost charge voids the guarantee"
            )
        if not found and not self._hides_settings:
            log.warning(
                "Redis at %s is assumed to be durable. If it ever loses a write that it has acknowledged, a window "
                "can be released twice, which voids the guarantee",
                self.address,
            )
            self._hides_settings = True
        if policy := self.info("memory").get("maxmemory_policy"):
            found["maxmemory-policy"] = policy
        return found

    def check_durable(self) -> None:
        """Raise unless the server is recent enough, and keeps all that it acknowledges."""
        if self.in_memory:
            return
        if not self._is_version_checked:
            self._check_version()
        found = self._settings()
        wrong = [name for name, value in REQUIRED_SETTINGS.items() if found.get(name, value) != value]
        if wrong:
            has = ", ".join(f"{name} {found[name]}" for name in wrong)
            needs = ", ".join(f"{name} {REQUIRED_SETTINGS[name]}" for name in wrong)
            raise LedgerError(
                f"Redis at {self.address} could forget what it has acknowledged ({has}); configure it with {needs}"
            )

    def close(self) -> None:
        self._client.close()
