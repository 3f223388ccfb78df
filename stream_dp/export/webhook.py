"""A webhook: one POST a release, as JSON, signed as the Standard Webhooks specification says."""

from __future__ import annotations

import base64
import binascii
import hmac
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx

from stream_dp.errors import ServiceError, UnavailableError, UsageError
from stream_dp.export.cursor import Cursor
from stream_dp.export.target import Item, Position

_SECRET = "STREAM_DP_WEBHOOK_SECRET"
_BASE64 = "whsec_"


class WebhookTarget:
    """Messages name only the host, since the rest of a webhook's URL is often a secret."""

    def __init__(self, url: str, cursor: Cursor) -> None:
        try:
            self._url = httpx.URL(url)
            if not self._url.host:
                raise httpx.InvalidURL(url)
        except httpx.InvalidURL:
            raise UsageError("write a webhook as https://HOST/PATH") from None
        self._cursor, self._shown = cursor, f"the webhook at {self._url.netloc.decode()}"
        _signing_keys()
        direct = dict.fromkeys(("all://127.0.0.1", "all://localhost", "all://[::1]"))
        self._http = httpx.Client(timeout=httpx.Timeout(30, connect=5), mounts=direct)

    def position(self) -> Position | None:
        return self._cursor.read()

    def write(self, items: Sequence[Item]) -> None:
        for item in items:
            self._post(item)
            self._cursor.write(item.position)

    def start_over(self) -> str:
        return self._cursor.start_over()

    def close(self) -> None:
        self._http.close()

    def _post(self, item: Item) -> None:
        body, now = item.release.to_json().encode(), str(int(time.time()))
        kind = "estimate" if item.release.estimated else "release"
        identity = f"{kind}_{item.position.sequence}_{item.position.digest}"
        signatures = [hmac.digest(key, f"{identity}.{now}.".encode() + body, "sha256") for key in _signing_keys()]
        headers = {"Content-Type": "application/json", "webhook-id": identity, "webhook-timestamp": now}
        headers["webhook-signature"] = " ".join(f"v1,{base64.b64encode(each).decode()}" for each in signatures)
        try:
            reply = self._http.post(self._url, content=body, headers=headers)
        except httpx.HTTPError as error:
            raise UnavailableError(f"no answer from {self._shown} ({error or type(error).__name__})", 0) from None
        if reply.is_success:
            return
        message = f"{self._shown} answered {reply.status_code} to release {item.position.sequence}"
        if reply.status_code in (408, 429) or reply.is_server_error:
            delay = reply.headers.get("Retry-After", "")
            raise UnavailableError(message, float(delay) if delay.isdecimal() else 0)
        raise ServiceError(f"{message}; check its URL and its secret. The next export starts with that release")


def _signing_keys() -> list[bytes]:
    """Read for each request, so that the secret's file can be changed while the exporter runs.

    The specification's libraries decode every secret as base64. Without the prefix, a receiver may as well take the
    secret as it stands, so a request is then signed both ways.
    """
    path = os.environ.get(f"{_SECRET}_FILE")
    secret = (Path(path).read_bytes() if path else os.fsencode(os.environ.get(_SECRET, ""))).strip()
    if not secret:
        raise UsageError(f"a webhook is signed: set {_SECRET} or {_SECRET}_FILE, and give the receiver that secret")
    keys = [] if secret.startswith(_BASE64.encode()) else [secret]
    with suppress(binascii.Error):
        keys.append(base64.b64decode(secret.removeprefix(_BASE64.encode()) + b"=="))
    if not any(keys):
        raise UsageError(f"{_SECRET} starts with {_BASE64}, so the rest of it must be base64")
    return [key for key in keys if key]
