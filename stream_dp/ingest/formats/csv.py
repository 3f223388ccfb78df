"""CSV and its relatives. Arrow parses blocks of whole records, which `csv_records` has cut and checked."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stream_dp.errors import InputError
from stream_dp.ingest import arrays
from stream_dp.ingest.allowance import MAX_MALFORMED, BodyAllowance
from stream_dp.ingest.fields.names import locate
from stream_dp.ingest.fields.tally import Rejections
from stream_dp.ingest.formats.csv_header import W3C_FIELDS, Header, guess_header, read_header, w3c_names
from stream_dp.ingest.formats.csv_records import CsvBlock, record_blocks
from stream_dp.ingest.formats.lines import TOO_LONG, as_utf8, line_blocks
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.raw_rows import RawRows, Style
from stream_dp.ingest.streams import Input
from stream_dp.ingest.wanted import Wanted

_DIRECTIVE = re.compile(rb"^#[^\n]*", re.MULTILINE)
_W3C_STRING = re.compile(rb'(?<![^\t\n])"((?:[^"\n]|"")*+)"(?![^\t\r\n])')


def pieces(source: Input, wanted: Wanted) -> Iterator[Piece]:
    chunks = as_utf8(source.chunks(), wanted.encoding, source.name)
    if wanted.quoting == "backslash":
        chunks = _with_doubled_quotes(chunks)
    if (found := read_header(chunks, wanted, source.from_folders, source.name)) is None:
        return
    header, rest = found
    chunks, has_quotes = chain([rest], chunks), wanted.quoting != "none" and not header.is_w3c
    if header.is_w3c:
        chunks = (_from_w3c(block, header, source.name) for block in line_blocks(chunks))
    _places(header, wanted, source.name)
    for block in record_blocks(chunks, header.delimiter, has_quotes, header.lines + 1, source.name):
        parse = partial(_parse, block, header, has_quotes, source.name, source.allowance)
        yield Piece(source.name, source.progress.advance(), parse)


def names(source: Input, encoding: str) -> list[str]:
    header = guess_header(next(as_utf8([source.stream.read(1 << 18)], encoding, source.name), b""))
    return [name for name in header.names if name] if header else []


def _with_doubled_quotes(chunks: Iterator[bytes]) -> Iterator[bytes]:
    r"""Spark's `\"` and `\\` in the usual form. Arrow's own escapes would also drop the backslash of `\N`."""
    held = b""
    for chunk in chunks:
        *parts, last = (held + chunk).split(b"\\\\")
        held = b"\\" * last.endswith(b"\\")
        yield b"\\".join(part.replace(b'\\"', b'""') for part in [*parts, last.removesuffix(held)])
    yield held


def _from_w3c(block: bytes, header: Header, source: str) -> bytes:
    """A W3C log as TSV without quotes. No record spans lines, since web servers do not escape what users send."""

    def blank(directive: re.Match[bytes]) -> bytes:
        line = directive[0].decode()
        if line.startswith(W3C_FIELDS) and w3c_names(line) != header.names:
            raise InputError(f"{source}: a second #Fields line names other columns; split the file there")
        return b""

    block = _DIRECTIVE.sub(blank, block).replace(b" ", b"\t")
    return _W3C_STRING.sub(lambda found: found[1].replace(b"\t", b" ").replace(b'""', b'"'), block)


def _places(header: Header, wanted: Wanted, source: str) -> dict[str, str]:
    """Arrow's label for each column that is needed."""
    return {name: str(locate(name, header.names, source)) for name in header.needed(wanted)}


def _parse(
    block: CsvBlock, header: Header, has_quotes: bool, source: str, allowance: BodyAllowance | None, wanted: Wanted
) -> RawRows:
    places, width, broken = _places(header, wanted, source), len(header.names), Rejections(allowance)
    labels, misfits = sorted(set(places.values())), {}

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        found = "more than" if row.actual_columns > width else f"only {row.actual_columns} of"
        is_blank = not row.text.strip(f"{header.delimiter} \t\f\v")
        misfits[row.number - 1] = None if is_blank else f"has {found} the header's {width} cells"
        return "error" if allowance and len(misfits) > MAX_MALFORMED else "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block.text) + 1, column_names=list(map(str, range(width)))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter, quote_char='"' if has_quotes else False, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(labels, pa.string()),
                include_columns=labels,
                strings_can_be_null=True,
                null_values=[""],
            ),
        )
    except pa.ArrowInvalid:
        if allowance:
            allowance.malformed(f"does not have the header's {width} cells", len(misfits))
        raise
    causes = misfits | dict.fromkeys(block.too_long, TOO_LONG)
    for record, cause in sorted(causes.items()):
        if cause:
            broken.add(int(block.lines[record]), cause)
    columns = {name: arrays.joined(table[label]) for name, label in places.items()}
    if header.is_padded:
        columns = {name: _trimmed(cells) for name, cells in columns.items()}
    parsed = np.delete(np.arange(len(block.lines)), list(misfits))
    assert len(parsed) == len(table), "Arrow ends records where `csv_records` does"
    style = Style.SEMICOLONS if header.delimiter == ";" else Style.CSV
    rows = RawRows(columns, block.lines[parsed], broken, style, list(places))
    return rows.take(np.flatnonzero(~np.isin(parsed, block.too_long)), with_broken=True) if block.too_long else rows


def _trimmed(cells: pa.Array) -> pa.Array:
    cells = pc.ascii_trim(cells, " ")
    return arrays.only(cells, np.diff(arrays.to_bytes(cells)[1]) > 0) if len(cells) else cells
