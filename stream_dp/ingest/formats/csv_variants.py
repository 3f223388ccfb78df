"""Rewrites the relatives of CSV into the form that the reader takes. Each line stays in its place."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.errors import InputError

# A W3C extended log, as CloudFront and IIS write, names its columns after this.
W3C_FIELDS = b"#Fields:"

# The control character SUB stands in for a quote that is ordinary text.
_PLAIN_QUOTE = "\x1a"
_DIRECTIVE = re.compile(rb"^#[^\n]*", re.MULTILINE)


def with_usual_quoting(block: bytes, quoting: str | None) -> bytes:
    """`quoting` is the stream's."""
    if quoting == "backslash":
        return b"\\".join(part.replace(b'\\"', b'""') for part in block.split(b"\\\\"))
    return block.replace(b'"', _PLAIN_QUOTE.encode()) if quoting == "none" else block


def with_plain_quotes(cells: pa.Array, quoting: str | None) -> pa.Array:
    return pc.replace_substring(cells, _PLAIN_QUOTE, '"') if quoting == "none" else cells


def w3c_names(line: bytes) -> list[str]:
    return line.removeprefix(W3C_FIELDS).decode(errors="replace").split()


def from_w3c(block: bytes, names: list[str], source: str) -> bytes:
    """Without directives, and with tabs between the cells, which some servers part with spaces."""

    def blank(directive: re.Match[bytes]) -> bytes:
        if directive[0].startswith(W3C_FIELDS) and w3c_names(directive[0]) != names:
            raise InputError(f"{source}: a second #Fields line names other columns; split the file there")
        return b""

    return (_DIRECTIVE.sub(blank, block) if b"#" in block else block).replace(b" ", b"\t")
