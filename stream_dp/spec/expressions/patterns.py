"""`like` patterns and regular expressions, in the form that Arrow runs: RE2, whose time is linear in the text."""

from __future__ import annotations

import re
from typing import Any

MAX_PATTERN = 1000
MAX_REPLACEMENT = 100

_REFERENCE = re.compile(r"\\(.?)", re.DOTALL)
_MAX_GROUP = 7

# An operation of `ingest.expressions.texts`, and its constants.
Call = tuple[str, tuple[Any, ...]]


def like(pattern: str) -> Call:
    inner = pattern.strip("%")
    if "%" not in inner and "_" not in inner and inner != pattern:
        before, after = pattern.startswith("%"), pattern.endswith("%")
        return "contains" if before and after else "ends_with" if before else "starts_with", (inner,)
    parts = ({"%": ".*", "_": "."}.get(letter) or f"\\x{{{ord(letter):x}}}" for letter in _bounded(pattern))
    return "matches", (rf"(?s)\A{''.join(parts)}\z",)


def regexp_matches(pattern: str, options: str = "") -> Call:
    return "matches", (_with_options(pattern, options, "cis"),)


def regexp_extract(pattern: str, group: int = 0, options: str = "") -> Call:
    """The whole text is replaced by the group, or by nothing if the pattern is not found."""
    whole = rf"\A(?:(?s:.*?)({_with_options(pattern, options, 'cis')}))?(?s:.*)"
    return _substitution(whole, _reference(str(group), 1))


def regexp_replace(pattern: str, new: str, options: str = "") -> Call:
    pattern = _with_options(pattern, options, "cisg")
    # Arrow's own way to replace only once loses sight of what surrounds the match.
    whole, before, shift = (f"({pattern})", "", 1) if "g" in options else (rf"\A((?s:.*?))({pattern})", r"\1", 2)
    return _substitution(whole, before + _REFERENCE.sub(lambda found: _reference(found[1], shift), replacement(new)))


def replacement(new: str) -> str:
    if len(new.encode()) > MAX_REPLACEMENT:
        raise ValueError(f"the new text is longer than {MAX_REPLACEMENT} bytes")
    return new


def _reference(group: str, shift: int) -> str:
    if group == "\\":
        return r"\\"
    if group not in map(str, range(_MAX_GROUP + 1)):
        raise ValueError(f"a group is a number from 0 to {_MAX_GROUP}, and a backslash in the new text is written \\\\")
    return f"\\{int(group) + shift}"


def _bounded(pattern: str) -> str:
    if len(pattern) > MAX_PATTERN:
        raise ValueError(f"the pattern is longer than {MAX_PATTERN:,} characters")
    return pattern


def _with_options(pattern: str, options: str, known: str) -> str:
    if set(options) - set(known):
        raise ValueError(f"the options are the letters {', '.join(known)}")
    if "C" in _REFERENCE.findall(pattern):
        raise ValueError(r"\C could split a character; use a dot")
    if "g" in options and "B" in _REFERENCE.findall(pattern):
        # It also matches between the bytes of one character, and only a global search looks there.
        raise ValueError(r"\B could split a character under the option g; match the neighbouring character instead")
    _try(_bounded(pattern), "")
    flags = "i" * (options.rfind("i") > options.rfind("c")) + "s" * ("s" in options)
    _try(wrapped := f"(?{flags}:{pattern})", "")
    return wrapped


def _substitution(pattern: str, new: str) -> Call:
    _try(pattern, new)
    return "substitute", (pattern, new)


def _try(pattern: str, new: str) -> None:
    # Only the engine itself can say what it takes, so a spec with a regular expression pays for this import.
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        pc.replace_substring_regex(pa.nulls(1, pa.string()), pattern, new)
    except pa.ArrowInvalid as error:
        if "replacement" in str(error):
            raise ValueError("the pattern has no such group") from None
        raise ValueError(f"{error}. Patterns are in RE2's syntax, with no look-around or back-reference") from None
