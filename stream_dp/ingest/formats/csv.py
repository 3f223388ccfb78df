"""CSV and its relatives: Arrow parses the plain lines, and the reference reading takes the rest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from stream_dp.errors import InputError
from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.columns import Columns, Fields, Piece
from stream_dp.ingest.fields.names import locate
from stream_dp.ingest.fields.numbers import EITHER_MARK
from stream_dp.ingest.fields.rows import Rejections, read_rows
from stream_dp.ingest.formats.csv_header import (
    HEAD_BYTES,
    HEAD_LINES,
    find_header,
    guess_header,
    head_lines,
    no_header,
)
from stream_dp.ingest.formats.csv_rows import Dialect
from stream_dp.ingest.formats.csv_variants import from_w3c, with_plain_quotes, with_usual_quoting
from stream_dp.ingest.formats.lines import (
    as_utf8,
    blank_lines,
    count_lines,
    line_blocks,
    line_offsets,
    text_chunks,
    with_line_feeds,
)
from stream_dp.ingest.pieces import PIECE_BYTES, Body, Deferred
from stream_dp.ingest.streams import MAX_MALFORMED, Allowance, Input

# A sender without the spec cannot tell which line is the header. So each body repeats all the lines that
# may be, and this parameter of its content type says how many of its lines are such repeats and not events.
_REPEATED = "repeated-lines"
# Fewer lines than this are split sooner than Arrow's parser is set up.
_FEW_LINES = 32


def pieces(source: Input, fields: Fields) -> Iterator[Piece]:
    blocks: Iterator[bytes] = (with_usual_quoting(block, fields.quoting) for block in _blocks(source, PIECE_BYTES))
    start, header = b"", None
    for block in blocks:
        start += block
        lines = head_lines(start)
        if (header := find_header(lines, fields)) or len(lines) == HEAD_LINES or len(start) >= HEAD_BYTES:
            break
    if header is None:
        if not start.strip() and not any(block.strip() for block in blocks):
            return
        raise no_header(head_lines(start), fields, source.name)
    places = {name: locate(name, header.names, source.name) for name in header.needed(fields)}
    if header.delimiter == b";" and fields.decimal is None:
        fields = replace(fields, decimal=EITHER_MARK)

    skipped = max(header.line, _repeated_lines(source))
    while count_lines(start) < skipped and (block := next(blocks, b"")):
        start += block
    line = skipped + 1
    blocks = chain([start.split(b"\n", skipped)[-1]], blocks)
    if header.is_w3c:
        blocks = (from_w3c(block, header.names, source.name) for block in blocks)
    for block in _whole_records(blocks, header.dialect, source.allowance):
        parse = partial(read_block, block, line, header.dialect, places, fields, source.allowance)
        yield Deferred(source.name, source.progress.advance(), parse)
        line += count_lines(block)


def bodies(source: Input, max_bytes: int) -> Iterator[Body]:
    # A part of each body is left for the repeated lines, and for the end of a line that a read cut.
    blocks = _blocks(source, max(1, max_bytes - min(max_bytes // 2, 2 * HEAD_BYTES)))
    sent, sent_lines, held = b"", 0, b""
    dialect = None
    for block in chain(blocks, [b""]):
        held += block
        if dialect is None or sent_lines < HEAD_LINES:
            lines = head_lines(sent + held)
            # The service refuses a body with no header, and what has come so far may be only a title.
            waiting = not sent and len(lines) < HEAD_LINES and len(held) < HEAD_BYTES
            header = guess_header(lines)
            if block and waiting and (header is None or not _has_row_below(lines, header.line, header.dialect)):
                continue
            dialect = header.dialect if header else Dialect(b",", 1)
        end = dialect.settled(held) if block else len(held)
        if not end:
            continue
        repeated = head_lines(sent)
        content = b"\n".join([*repeated, held[:end]])
        content_type = f"text/csv; {_REPEATED}={len(repeated)}" if repeated else "text/csv"
        yield Body(content, content_type, source.progress.advance(), sent_lines - len(repeated))
        sent += held[: min(end, HEAD_BYTES - len(sent))]
        sent_lines += count_lines(held[:end])
        held = held[end:]


def names(source: Input) -> list[str]:
    start = b""
    for block in _blocks(source, HEAD_BYTES):
        start += block
        if len(start) >= HEAD_BYTES or count_lines(start) >= HEAD_LINES:
            break
    header = guess_header(head_lines(start))
    return [name for name in header.names if name] if header else []


def _has_row_below(lines: list[bytes], header_line: int, dialect: Dialect) -> bool:
    return any(map(dialect.is_row, lines[header_line:]))


def _blocks(source: Input, size: int) -> Iterator[bytes]:
    return line_blocks(with_line_feeds(text_chunks(source.stream, size)))


def _repeated_lines(source: Input) -> int:
    count = source.parameters.get(_REPEATED, "0")
    if not re.fullmatch("[0-9]{1,2}", count):
        raise InputError(f"{source.name}: {_REPEATED} in the content type must be a number of lines")
    return int(count)


def _whole_records(blocks: Iterator[bytes], dialect: Dialect, allowance: Allowance | None) -> Iterator[bytes]:
    held = b""
    for block in blocks:
        held += block
        if end := dialect.settled(held, allowance):
            yield held[:end]
            held = held[end:]
    if held:
        yield held


def read_block(
    block: bytes,
    first_line: int,
    dialect: Dialect,
    places: Mapping[str, int],
    fields: Fields,
    allowance: Allowance | None = None,
) -> Columns:
    block = as_utf8(block)
    offsets = line_offsets(block)
    lines = arrays.from_bytes(block, offsets, pa.binary())
    columns = sorted(set(places.values()))
    filled = ~blank_lines(block, offsets)
    parsed = filled & (len(lines) >= _FEW_LINES and _plain_lines(block, offsets, lines, dialect))
    cells = _parse_plain(lines, parsed, dialect, columns)

    def line_at(number: int) -> bytes:
        return block[offsets[number] : offsets[number + 1]]

    rows, starts, broken, resume = [], [], Rejections(allowance), 0
    for number in np.flatnonzero(filled & ~parsed).tolist():
        if number >= resume:
            record = dialect.record(line_at, number, len(lines))
            resume = number + record.lines
            if record.cells is not None:
                rows.append([record.cells[column].decode() for column in columns])
                starts.append(number)
            elif record.cause is not None:
                broken.add(first_line + number, record.cause)
    numbers = np.flatnonzero(parsed)
    if rows:
        numbers = np.concatenate([numbers, starts])
        order = np.argsort(numbers, kind="stable")
        numbers = numbers[order]
        for column, more in zip(columns, zip(*rows, strict=True), strict=True):
            joined = pa.concat_arrays([cells[column], arrays.from_strings(more)])
            cells[column] = joined.take(arrays.from_numpy(order))
    named = {name: with_plain_quotes(cells[at], fields.quoting) for name, at in places.items()}
    return read_rows(named, numbers + first_line, fields, broken)


def _plain_lines(block: bytes, offsets: Integers, lines: pa.Array, dialect: Dialect) -> Mask:
    """The lines that Arrow splits just as the reference does."""
    data = np.frombuffer(block, np.uint8)
    # Arrow would drop a byte-order mark from the first line.
    plain: Mask = data[offsets[:-1]] != 0xEF
    if b"\0" in block:
        plain &= ~arrays.holding(data == 0, offsets)
    if b"\r" in block:
        plain &= ~arrays.holding((data[:-1] == ord("\r")) & (data[1:] != ord("\n")), offsets)
    if b'"' in block:
        quotes = data == ord('"')
        few = np.count_nonzero(quotes) < len(lines) // 2
        quoted = arrays.holding(quotes, offsets) if few else np.ones(len(lines), np.bool_)
        mark = f"\\x{dialect.delimiter[0]:02x}"
        cell = f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
        plain &= ~quoted | arrays.matches(arrays.only(lines, quoted), f"{cell}(?:{mark}{cell})*\\r?\\n")
    return plain


def _parse_plain(lines: pa.Array, plain: Mask, dialect: Dialect, columns: list[int]) -> dict[int, pa.Array]:
    """Parse the lines marked in `plain`, and unmark those with the wrong number of cells.

    If those are very many it unmarks all, because the reference reading can stop at a request's limit.
    """
    nothing = dict.fromkeys(columns, pa.nulls(0, pa.string()))
    if not plain.any():
        return nothing
    data, _ = arrays.to_bytes(lines if plain.all() else lines.filter(arrays.from_numpy(plain)))
    misfits: list[int] = []

    def skip(row: Any) -> str:
        misfits.append(row.number - 1)
        return "skip" if len(misfits) <= MAX_MALFORMED else "error"

    labels = list(map(str, columns))
    parse = partial(
        pyarrow.csv.read_csv,
        pa.BufferReader(pa.py_buffer(data)),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(dialect.width)))
        ),
        pyarrow.csv.ParseOptions(delimiter=dialect.delimiter.decode(), invalid_row_handler=skip),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(labels, pa.string()), include_columns=labels
        ),
    )
    try:
        table = parse()
    except pa.ArrowInvalid:
        if len(misfits) <= MAX_MALFORMED:
            raise
        plain[:] = False
        return nothing
    if misfits:
        plain[np.flatnonzero(plain)[misfits]] = False
    return {column: arrays.joined(table[str(column)]) for column in columns}
