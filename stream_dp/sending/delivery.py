"""Gets each batch to the service once: whole, or in halves after a 413."""

from __future__ import annotations

import logging
import math
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from stream_dp.errors import FieldsChangedError, InputError, InputTooLargeError, KeyReusedError, ServiceError
from stream_dp.ingest.formats import extracts
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.sources.inputs import file_pieces, paths_in, table_pieces
from stream_dp.ingest.streams import File
from stream_dp.ingest.wanted import Wanted
from stream_dp.sending.batches import SendBatch, batches_of

log = logging.getLogger(__name__)

# A body with no events. Sent under a batch's key, it records at the service that the batch goes in halves.
_SPLIT_MARK = b"\n", "application/x-ndjson; charset=utf-8"
_MOST_CHANGES = 60
_TOO_LARGE = "is too large for the service, or for a proxy in front of it"

# The service's counts, and `errors` with the source's own name and lines.
Reply = dict[str, Any]


class Sender:
    """For one stream. `describe` asks the service what it reads, and `post` takes a body, its type and its key."""

    def __init__(self, describe: Callable[[], Mapping[str, Any]], post: Callable[[bytes, str, str], Reply]) -> None:
        self._describe, self._post = describe, post
        self._wanted: Wanted | None = None
        self._refused_bytes = math.inf
        # How many requests in a row were refused as made for other fields.
        self._changes = 0

    def wanted(self) -> Wanted:
        if self._wanted is None:
            told = self._describe()
            self._wanted = msgspec.convert({**told, "for_sending": True}, Wanted)
        return self._wanted

    def batches(self, data: object) -> Iterator[SendBatch]:
        """Of a path, a list of paths, or a table."""
        paths = paths_in(data)
        if paths is not None or not isinstance(data, list):
            # Only the wanted columns of a file or table are read, so what is wanted must not be out of date.
            self._wanted = None
        if paths is not None:
            return self.of_files(paths)
        return batches_of(table_pieces(data, self.wanted()), self.wanted)

    def of_files(self, paths: Iterable[File]) -> Iterator[SendBatch]:
        """From a pipe that stays open, rows come out a tenth of a second after they arrive."""
        return batches_of((piece for path in paths for piece in file_pieces(path, self.wanted())), self.wanted)

    def deliver(self, batch: SendBatch, key: str | None = None, depth: int = 0) -> Iterator[Reply]:
        """The reply to each request that it takes. The keys of the halves follow from the batch's own.

        The service keeps the first body that it gets under a key, and that is either the whole or the split mark.
        So all who send one batch go the same way, even if the limit or the stream's fields change between them.
        """
        key, wanted = key or uuid.uuid4().hex, self.wanted()
        rows = batch.rows(wanted)
        body, content_type = extracts.encode(rows, wanted)
        if len(body) < self._refused_bytes or len(rows) < 2:
            try:
                yield _located(self._send(batch, body, content_type, key), rows, batch.source)
                return
            except FieldsChangedError:
                self._ask_again(wanted, batch.source)
                yield from self.deliver(batch, key, depth)
                return
            except InputTooLargeError:
                if len(rows) < 2:
                    fault = {"line": 1, "field": None, "cause": _TOO_LARGE}
                    refusal = {"rejected": len(rows) + rows.broken.count, "errors": [fault] * len(rows)}
                    yield _located(refusal, rows, batch.source)
                    return
                self._refused_bytes = len(body)
            except KeyReusedError:
                pass
        try:
            self._send(batch, *_SPLIT_MARK, key)
        except KeyReusedError:
            log.warning("%s: a batch had arrived before; its rows are left out of the counts here", batch.source)
            return
        for side, half in batch.halves(depth).items():
            yield from self.deliver(half, f"{key}.{side}", depth + 1)

    def _send(self, batch: SendBatch, body: bytes, content_type: str, key: str) -> Reply:
        try:
            reply, self._changes = self._post(body, content_type, key), 0
            return reply
        except InputError as error:
            raise type(error)(f"{batch.source}: {error}") from None

    def _ask_again(self, before: Wanted, source: str) -> None:
        """While the service is being restarted with a new spec, its processes may disagree for a time."""
        self._wanted, self._changes = None, self._changes + 1
        if self._changes > _MOST_CHANGES:
            raise ServiceError(f"{source}: the service's processes read different fields; give all of them one spec")
        time.sleep(min(self._changes - 1, 5))
        if self.wanted().settings != before.settings:
            raise InputError(
                f"{source}: stream.encoding, quoting or records was amended: send the remaining rows again"
            )


def _located(reply: Reply, rows: RawRows, source: str) -> Reply:
    """The service counts the rows of the body, and has no causes for the rows that the sender could not cut."""
    errors = [error | {"line": int(rows.lines[error["line"] - 1])} for error in reply["errors"]]
    errors = sorted([*errors, *map(vars, rows.broken.errors)], key=lambda error: error["line"])
    return reply | {"errors": [{"source": source, **error} for error in errors]}
