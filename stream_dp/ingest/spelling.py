"""Notices a text that is left out only because the spec spells it another way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from stream_dp.ingest.arrays import Integers
from stream_dp.spec.text import KEY_SEPARATOR, canonical

# How databases and spreadsheets write true and false.
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_SAMPLE = 100
_SHOWN_CHARACTERS = 1024


class NearMiss(NamedTuple):
    """A text of the input that was left out, and the listed one that it resembles."""

    seen: str
    listed: str


def sample(rows: Integers) -> Integers:
    """The rows among which a near miss is looked for. A rare one can go unnoticed."""
    return rows[:: max(len(rows) // _SAMPLE, 1)]


@lru_cache(maxsize=4096)
def _loose(text: str) -> str:
    return "".join(filter(str.isalnum, canonical(text).casefold())).lstrip("0")


class Spellings:
    """Two spellings differ in case, spaces, punctuation or leading zeros, or in their word for true or false."""

    def __init__(self, listed: Sequence[str]) -> None:
        self._listed = listed

    @cached_property
    def _loosely(self) -> dict[str, str]:
        return {loose: text for text in self._listed if (loose := _loose(text))}

    @cached_property
    def _by_truth(self) -> dict[bool | None, str]:
        """Empty unless the whole list is of words for true and false."""
        truths = {_TRUTHS.get(text.casefold()): text for text in self._listed}
        return {} if None in truths else truths

    def near_miss(self, unlisted: Iterable[str]) -> NearMiss | None:
        for text in (each[:_SHOWN_CHARACTERS] for each in unlisted):
            if listed := self._loosely.get(_loose(text)) or self._by_truth.get(_TRUTHS.get(text.casefold())):
                return NearMiss(text.replace(KEY_SEPARATOR, ", "), listed.replace(KEY_SEPARATOR, ", "))
        return None
