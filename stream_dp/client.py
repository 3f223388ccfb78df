"""A client of the HTTP service: sends events, follows releases and reads budgets."""

from __future__ import annotations

import logging
import os
import ssl
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import httpx

from stream_dp import errors
from stream_dp.backoff import FIRST_CONTACT_SECONDS, Backoff
from stream_dp.errors import ServiceError, UnavailableError, UsageError
from stream_dp.release import Release
from stream_dp.user_state import shared_token

if TYPE_CHECKING:
    import pyarrow as pa

    from stream_dp.sending.delivery import Sender

log = logging.getLogger(__name__)

DEFAULT_URL = "http://127.0.0.1:8000"
_MAX_ERRORS = 10

_FAULTS: dict[int, type[errors.StreamDPError]] = {
    400: errors.InputError,
    401: errors.AccessError,
    403: errors.AccessError,
    404: UsageError,
    409: errors.RollupError,
    412: errors.FieldsChangedError,
    413: errors.InputTooLargeError,
    415: errors.UnsupportedFormatError,
    422: UsageError,
}


@dataclass
class SendResult:
    """What became of the rows.

    `partly_late` are accepted rows that missed the window of some metric but not of all. `errors` has the
    first few rejected ones: source, line, field and cause.
    """

    accepted: int = 0
    late: int = 0
    skipped: int = 0
    rejected: int = 0
    partly_late: int = 0
    errors: list[dict[str, Any]] = field(default_factory=list)

    def _add(self, reply: Mapping[str, Any]) -> None:
        for fate in ("accepted", "late", "skipped", "rejected", "partly_late"):
            setattr(self, fate, getattr(self, fate) + reply.get(fate, 0))
        self.errors = [*self.errors, *reply["errors"]][:_MAX_ERRORS]


class Client:
    """`url` and `token` default to STREAM_DP_URL and STREAM_DP_TOKEN. Failing that, the token is the one that your own
    `serve` at that address made.

    While the service is away or busy, calls try again for `retry_for` seconds. Each batch has an
    idempotency key, so trying again never counts an event twice. `ca_file` verifies a private certificate.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_for: float = 300,
        ca_file: str | None = None,
    ) -> None:
        url, token = (
            url or os.environ.get("STREAM_DP_URL") or DEFAULT_URL,
            token or os.environ.get("STREAM_DP_TOKEN"),
        )
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
            if base.scheme not in ("http", "https") or not base.host:
                raise httpx.InvalidURL(url)
        except httpx.InvalidURL:
            raise UsageError(f"the service's URL is not valid; write it as {DEFAULT_URL}") from None
        token = (token or shared_token(str(base)) or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise UsageError("the token has characters that no token has; copy it again")
        try:
            verify = ssl.create_default_context(cafile=ca_file) if ca_file else base.scheme == "https"
        except OSError as error:
            raise UsageError(f"{ca_file} is not a usable certificate file: {error.strerror}") from None
        self._address = f"{base.scheme}://{base.netloc.decode()}"
        self._retry_for = retry_for
        self._answered = False
        self._senders: dict[str, Sender] = {}
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(60, connect=5),
            verify=verify,
            mounts={"all://127.0.0.1": None, "all://localhost": None, "all://[::1]": None},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def send(self, stream: str, data: object) -> SendResult:
        """Send a path or a list of paths; an Arrow, pandas or polars table; or an iterable of dictionaries."""
        sender, result = self._sender(stream), SendResult()
        for batch in sender.batches(data):
            for reply in sender.deliver(batch):
                result._add(reply)
        return result

    def _sender(self, stream: str) -> Sender:
        from stream_dp.sending.delivery import Sender

        def post(body: bytes, content_type: str, key: str) -> Any:
            headers = {"Content-Type": content_type, "Idempotency-Key": key}
            return self._json("POST", _route(stream, "events"), content=body, headers=headers)

        return self._senders.setdefault(stream, Sender(lambda: self._json("GET", _route(stream, "input")), post))

    def releases(
        self, stream: str, *, metric: str | None = None, after: int = 0, estimates: bool = False
    ) -> Iterator[Release]:
        """The releases that are there now, with a sequence number above `after`; or their estimates."""
        cursor: int | None = after
        while cursor is not None:
            page = self._json(
                "GET",
                _route(stream, "releases"),
                params=_given(metric=metric, after=cursor, estimates=estimates or None),
            )
            yield from map(Release, page["releases"])
            cursor = page["next"]

    def subscribe(
        self, stream: str, *, metric: str | None = None, after: int = 0, estimates: bool = False
    ) -> Iterator[Release]:
        """The same, and then each new one as it is published. It resumes by itself, with no gap or repeat."""
        backoff = self._backoff()
        while True:
            try:
                response = self._open(
                    "GET",
                    _route(stream, "subscribe"),
                    params=_given(metric=metric, after=after, estimates=estimates or None),
                )
                try:
                    for data in _events(response):
                        backoff = self._backoff()
                        if data:
                            release = Release.from_json(data)
                            after = release.sequence or after
                            yield release
                finally:
                    response.close()
                raise UnavailableError(f"the service at {self._address} closed the subscription", 0)
            except httpx.TransportError as error:
                backoff.wait(self._unreachable(error))
            except UnavailableError as error:
                backoff.wait(error)

    def _description(self, stream: str) -> dict[str, Any]:
        """The stream's entry in /v1/streams."""
        served: dict[str, dict[str, Any]] = {each["name"]: each for each in self._json("GET", "/v1/streams")}
        if stream not in served:
            raise UsageError(f"no stream {stream[:64]!r} is served here, only {', '.join(served)}")
        return served[stream]

    def _recent(self, stream: str, metric: str, count: int) -> list[Release]:
        page = self._json("GET", _route(stream, "recent"), params={"metric": metric, "limit": count})
        return list(map(Release, page["releases"]))

    def budgets(self) -> list[dict[str, Any]]:
        budgets: list[dict[str, Any]] = self._json("GET", "/v1/budgets")
        return budgets

    def rollup(
        self,
        stream: str,
        metric: str,
        *,
        start: str | date | None = None,
        end: str | date | None = None,
        by: Sequence[str] | None = None,
        stats: Sequence[str] | None = None,
        where: Mapping[str, Sequence[Any]] | None = None,
    ) -> Release:
        """Have the service add up a metric's releases in [start, end), as `stream_dp.rollup` does."""
        params = _given(metric=metric, by=by if by is None else by or "", stats=stats, **{"from": start, "to": end})
        params["where"] = [
            f"{name}={value}"
            for name, values in (where or {}).items()
            for value in (values if isinstance(values, list | tuple) else [values])
        ]
        return Release(self._json("GET", _route(stream, "rollup"), params=params))

    def compare(
        self,
        stream: str,
        metric: str,
        control: str | int | bool,
        *,
        field: str | None = None,
        step: int | None = None,
        end: str | date | None = None,
    ) -> pa.Table:
        """As `stream_dp.compare`, for the metric's latest window or the one that ends at `end`."""
        from stream_dp.analysis.comparison.table import comparison_table

        return comparison_table(self.comparison(stream, metric, control=control, field=field, step=step, end=end))

    def comparison(self, stream: str, metric: str, *, end: str | date | None = None, **choices: Any) -> dict[str, Any]:
        """What `compare` makes its table from, as the route sends it."""
        params = _given(metric=metric, to=end, **choices)
        try:
            found: dict[str, Any] = self._json("GET", _route(stream, "compare"), params=params)
        except errors.RollupError as refusal:
            # Both have the status 409.
            raise errors.ComparisonError(str(refusal)) from None
        return found

    def _backoff(self) -> Backoff:
        return Backoff(self._retry_for if self._answered else min(self._retry_for, FIRST_CONTACT_SECONDS))

    def _unreachable(self, error: httpx.TransportError) -> UnavailableError:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise ServiceError(f"the certificate of {self._address} is not trusted; set SSL_CERT_FILE") from None
        return UnavailableError(f"no answer from {self._address} ({error or type(error).__name__})", 0)

    def _json(self, method: str, route: str, **request: Any) -> Any:
        backoff = self._backoff()
        while True:
            was_answered = self._answered
            try:
                response = self._open(method, route, **request)
                response.read()
                # A response and its stream refer to each other, which would keep each sent body until a collection.
                response.stream = httpx.ByteStream(b"")
                return response.json()
            except httpx.TransportError as error:
                backoff.wait(self._unreachable(error))
            except UnavailableError as error:
                backoff = backoff if was_answered else self._backoff()
                backoff.wait(error)
            except ValueError:
                raise ServiceError(f"what answers at {self._address} is not stream-dp; check the URL") from None

    def _open(self, method: str, route: str, **request: Any) -> httpx.Response:
        response = self._http.send(self._http.build_request(method, route, **request), stream=True)
        self._answered = True
        if response.is_success:
            return response
        response.read()
        try:
            message = str(response.json()["error"])
        except (ValueError, KeyError, TypeError):
            message = f"{self._address} answered {response.status_code} {response.reason_phrase}"
        if response.status_code in (408, 429, 502, 503, 504):
            delay = response.headers.get("Retry-After", "")
            kind = errors.BacklogError if response.status_code == 429 else UnavailableError
            raise kind(message, float(delay) if delay.isdecimal() else 0)
        if response.status_code == 422 and "Idempotency-Key was used before" in message:
            raise errors.KeyReusedError(message)
        raise _FAULTS.get(response.status_code, ServiceError)(message)


def _route(stream: str, name: str) -> str:
    return f"/v1/streams/{quote(stream, safe='')}/{name}"


def _given(**params: Any) -> dict[str, Any]:
    return {name: str(v) if isinstance(v, date) else v for name, v in params.items() if v is not None}


def _events(response: httpx.Response) -> Iterator[bytes]:
    """The data of each whole server-sent event; empty for a heartbeat. A key may hold U+2028, so split bytes."""
    pending = bytearray()
    for chunk in response.iter_bytes():
        searched = max(len(pending) - 1, 0)
        pending += chunk
        while (end := pending.find(b"\n\n", searched)) >= 0:
            lines = bytes(pending[:end]).split(b"\n")
            del pending[: end + 2]
            searched = 0
            yield b"".join(line[5:] for line in lines if line.startswith(b"data:"))
