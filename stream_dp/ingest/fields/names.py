"""Finds the fields of a spec among the names in a header or a schema."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Sequence

from stream_dp.errors import InputError
from stream_dp.ingest.columns import Fields
from stream_dp.spec.expressions.program import Program

_GAPS = re.compile(r"[\s_-]+")


def wanted(fields: Fields) -> list[str]:
    """The fields of the input that are read, directly or by an expression."""
    time = () if fields.time is None else (fields.time,)
    names = _inputs([fields.user, *time, *fields.texts, *fields.numbers, *fields.vectors], fields.program)
    for name, each in fields.each.items():
        inputs = _inputs([*each.texts, *each.numbers], each.program)
        names += [name, *(other for other in inputs if not other.startswith(f"{name}."))]
    return list(dict.fromkeys(names))


def _inputs(names: list[str], program: Program) -> list[str]:
    derived = {name for use, name in program.results if use != "condition"}
    return [*(name for name in names if name not in derived), *program.fields]


def folded(name: str) -> str:
    """`User ID` and `user_id` are one name."""
    return _GAPS.sub("_", unicodedata.normalize("NFC", name).strip().casefold())


def locate(field: str, names: Sequence[str], source: str) -> int:
    """The place of `field` in `names`. An exact match goes before one that differs in case or spaces."""
    places = [place for place, name in enumerate(names) if name == field]
    places = places or [place for place, name in enumerate(names) if folded(name) == folded(field)]
    if len(places) > 1:
        raise InputError(f"{source}: {len(places)} columns are named {field!r}: rename all but one")
    if not places:
        raise missing_field(field, names, source)
    return places[0]


def missing_field(field: str, names: Sequence[str], source: str) -> InputError:
    # Only a near name is shown: in a file with no header, the others would be a user's data.
    by_fold = {folded(name[:100]): name[:100] for name in names[:10_000] if name.isprintable()}
    near = difflib.get_close_matches(folded(field), by_fold, n=1, cutoff=0.5)
    advice = f"did you mean {by_fold[near[0]]!r}?" if near else "check the header, and the name in the spec"
    return InputError(f"{source}: there is no column {field!r}; {advice}")
