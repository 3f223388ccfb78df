"""JSON: one object a line, an array of objects, or objects one after another. All are rewritten to one a line."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from stream_dp.ingest.allowance import BodyAllowance
from stream_dp.ingest.fields.names import record_names
from stream_dp.ingest.formats import json_lines
from stream_dp.ingest.formats.envelopes import MAX_ENVELOPE, event_lines
from stream_dp.ingest.formats.json_blocks import value_blocks
from stream_dp.ingest.formats.lines import MAX_LINE, as_utf8, count_lines, in_chunks, line_blocks
from stream_dp.ingest.formats.otlp import OTLP_MARK
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.streams import Input
from stream_dp.ingest.wanted import Wanted

# So many records are looked at for the names of their fields.
SAMPLE = 1000


@dataclass(frozen=True)
class Json:
    """Where lines are expected, a first line that starts with `[` may be a bad row."""

    expects_lines: bool

    def pieces(self, source: Input, wanted: Wanted) -> Iterator[Piece]:
        blocks, is_document = self._blocks(source, wanted.encoding, MAX_ENVELOPE if wanted.records else MAX_LINE)
        if wanted.records:
            blocks, is_document = line_blocks(_opened(blocks, wanted.records)), False
        line = 1
        for block in blocks:
            for find_cells in readers_of(block, line, source.name if is_document else None, source.allowance):
                yield Piece(source.name, source.progress.advance(), find_cells)
            line += count_lines(block)

    def names(self, source: Input, encoding: str) -> list[str]:
        lines = next(self._blocks(source, encoding, MAX_LINE)[0], b"").split(b"\n", SAMPLE)[:-1]
        return record_names(map(json_lines.decoded_or_none, lines))

    def _blocks(self, source: Input, encoding: str, limit: int) -> tuple[Iterator[bytes], bool]:
        return value_blocks(as_utf8(source.chunks(), encoding, source.name), source.name, self.expects_lines, limit)


LINES, DOCUMENTS = Json(expects_lines=True), Json(expects_lines=False)


def pieces_of_lines(lines: list[bytes], limit: int) -> list[Piece]:
    """For events that have been taken out of a request's body, which may expand to `limit` bytes."""
    pieces, line, allowance = [], 1, BodyAllowance(limit)
    for block in line_blocks(in_chunks(b"\n".join([*lines, b""]))):
        pieces.append(Piece("request body", 0, partial(json_lines.find_cells, block, line, None, allowance)))
        line += count_lines(block)
    return pieces


def _opened(blocks: Iterator[bytes], path: str) -> Iterator[bytes]:
    for block in blocks:
        events = (event for line in block.split(b"\n") if line.strip() for event in event_lines(line, path))
        yield from in_chunks(b"\n".join([*events, b""]))


def readers_of(
    block: bytes, first_line: int, document: str | None = None, allowance: BodyAllowance | None = None
) -> Iterator[Callable[[Wanted], RawRows]]:
    """What finds the cells of these lines: those of the ordinary ones, and then those of any OTLP requests."""
    if OTLP_MARK not in block:
        yield partial(json_lines.find_cells, block, first_line, document, allowance)
        return
    # Imported here, since it loads protobuf.
    from stream_dp.ingest.formats.otlp.export import find_in_lines, without_requests

    yield partial(json_lines.find_cells, without_requests(block), first_line, document, allowance)
    yield partial(find_in_lines, block, first_line, allowance)
