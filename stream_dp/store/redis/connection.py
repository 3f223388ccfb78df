"""One Redis server: its faults as our errors, and our scripts by name."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stream_dp.errors import BacklogError, LedgerError, ServiceError, UnavailableError, UsageError

TIMEOUT = 5.0

# Without these, Redis can acknowledge a charge or an event and then forget it.
REQUIRED_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
_PASSING_FAULTS = ("MISCONF", "BUSY", "MASTERDOWN", "NOREPLICAS")


@cache
def _script(name: str) -> tuple[str, str]:
    folder = files("stream_dp.store.redis") / "lua"
    source = (folder / "prelude.lua").read_text() + (folder / f"{name}.lua").read_text()
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


def _is_passing(error: Exception) -> bool:
    return any(fault in str(error) for fault in _PASSING_FAULTS)


def as_fields(flat: Sequence[bytes]) -> dict[str, str]:
    return {flat[i].decode(): flat[i + 1].decode() for i in range(0, len(flat), 2)}


class Server:
    """A server at a URL, or one in this process's memory. Pickling one connects anew."""

    def __init__(self, url: str | None) -> None:
        self._url = url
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
        return Server, (self._url,)

    @property
    def in_memory(self) -> bool:
        return self._url is None

    @contextmanager
    def commands(self) -> Iterator[Any]:
        try:
            yield self._client
        except redis.AuthenticationError:
            raise ServiceError(f"Redis at {self.address} refused the password; check the URL") from None
        except redis.OutOfMemoryError:
            raise BacklogError(f"Redis at {self.address} is full; it takes more as windows close") from None
        except (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError, OSError) as error:
            raise UnavailableError(f"Redis at {self.address} is not available: {error}") from None
        except redis.RedisError as error:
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

    def check_durable(self) -> None:
        if self.in_memory:
            return
        with self.commands() as client:
            try:
                found = {name: client.config_get(name).get(name) for name in REQUIRED_SETTINGS}
            except redis.ResponseError as error:
                if _is_passing(error):
                    raise
                raise LedgerError(
                    f"Redis at {self.address} does not allow CONFIG GET, so its durability cannot be checked; "
                    "allow that command for this user"
                ) from None
        wrong = [name for name, value in REQUIRED_SETTINGS.items() if found[name] != value]
        if wrong:
            has = ", ".join(f"{name} {found[name]}" for name in wrong)
            needs = ", ".join(f"{name} {REQUIRED_SETTINGS[name]}" for name in wrong)
            raise LedgerError(
                f"Redis at {self.address} could forget what it has acknowledged ({has}); configure it with {needs}"
            )

    def close(self) -> None:
        self._client.close()
