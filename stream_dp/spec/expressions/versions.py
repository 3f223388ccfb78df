"""Versions such as 1.10 or v2.0.1-beta.3, in the order of semantic versioning."""

from __future__ import annotations

import re

_VERSION = re.compile(r"\s*[vV]?([0-9]{1,9}(?:\.[0-9]{1,9}){0,7})(?:-([0-9A-Za-z.-]{1,64}))?(?:[+ ].*)?", re.DOTALL)
_PARTS = 8


def sortable(text: str) -> str | None:
    """A text that sorts as the version does, or None if `text` is no version. 1.9 equals 1.9.0."""
    if not (found := _VERSION.fullmatch(text)):
        return None
    numbers = "".join(part.zfill(9) for part in found[1].split(".")).ljust(9 * _PARTS, "0")
    # A pre-release comes before its release, and within it a number comes before a word.
    labels = (f"#{label.zfill(20)}" if label.isdecimal() else f"@{label}" for label in (found[2] or "").split("."))
    return numbers + (" ".join(labels) if found[2] else "~")
