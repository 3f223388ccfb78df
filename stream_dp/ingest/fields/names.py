"""Finds the fields of a spec among the names in a header, a schema or some records."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from stream_dp.errors import InputError
from stream_dp.ingest.fields.paths import from_json, outer_names

_GAPS = re.compile(r"[\s_-]+")
_INDEXES = re.compile(r"\[-?[0-9]+\]|\.[0-9]+\b")
_MOST_NAMES = 1000
# A longer name is passed over. Each field inside it would repeat it, so one row could make gigabytes of names.
LONGEST_NAME = 200


@lru_cache(maxsize=4096)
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


def columns_needed(
    fields: Sequence[str], names: Collection[str], holders: Collection[str], optional: Collection[str]
) -> list[str]:
    """The columns to read from a header or schema with these `names`, of which `holders` can have fields inside.

    A field that is nowhere to be found is among them, for the caller to refuse, unless its folded name is `optional`.
    """
    present, holding = set(map(folded, names)), set(map(folded, holders))
    needed = []
    for name in fields:
        outer = [outer for outer in outer_names(name) if folded(outer) in holding]
        if folded(name) in present or not (outer or folded(name) in optional):
            needed.append(name)
        elif outer:
            needed.append(outer[-1])
    return list(dict.fromkeys(needed or fields))


def missing_field(field: str, names: Sequence[str], source: str) -> InputError:
    advice = advice_on(field, tuple(names[:10_000])) or "check the header, and the name in the spec"
    return InputError(f"{source}: there is no column {field!r}; {advice}")


@lru_cache(maxsize=256)
def advice_on(field: str, names: tuple[str, ...]) -> str:
    """What may have been meant by a field that is not among `names`. Empty if no name is near."""
    # Only a near name is shown: in a file with no header, the others would be a user's data.
    by_fold = {folded(_INDEXES.sub("", name[:100])): name[:100] for name in names if name.isprintable()}
    near = difflib.get_close_matches(folded(_INDEXES.sub("", field)), by_fold, n=1, cutoff=0.5)
    if not near:
        return ""
    array, is_array, _ = (name := by_fold[near[0]]).partition("[1]")
    return f"did you mean {name!r}?" + f" {array!r} is an array, whose first element is [1]" * bool(is_array)


def record_names(records: Iterable[object]) -> list[str]:
    """The dotted name of every field in some record, in the order of their first appearance."""
    names = (name for record in records if isinstance(record, Mapping) for name in _leaves(record, "", 16))
    return list(dict.fromkeys(names))


def names_inside(records: Iterable[object]) -> list[str]:
    """Those names, and then the names that reach into arrays and into JSON that is held as text."""
    names = (name for record in records if isinstance(record, Mapping) for name in _leaves(record, "", 6, True))
    return list(dict.fromkeys(islice(names, 20 * _MOST_NAMES)))[:_MOST_NAMES]


def _leaves(record: Mapping[Any, Any], prefix: str, levels: int, opening: bool = False) -> Iterator[str]:
    for key, value in record.items():
        if len(name := f"{prefix}{key}") > LONGEST_NAME:
            continue
        value = from_json(value) if opening else value
        if not isinstance(value, Mapping) or not levels or opening:
            yield name
        if opening and isinstance(value, list) and value:
            name, value = f"{name}[1]", value[0]
        if isinstance(value, Mapping) and levels:
            yield from _leaves(value, f"{name}.", levels - 1, opening)
