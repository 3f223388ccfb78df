"""Keeps senders' text as text, in a terminal and in a spreadsheet."""

from __future__ import annotations

import re

# Control characters, line separators, and the marks that reorder text.
_STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def printable(text: str) -> str:
    return _STEERING.sub(lambda match: ascii(match[0])[1:-1], text)


def json_printable(document: str) -> str:
    """The same JSON value, with every such character in it written as an escape."""
    return _STEERING.sub(lambda match: f"\\u{ord(match[0]):04x}", document)


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe makes a spreadsheet show a cell that it would otherwise run."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(text) else text
