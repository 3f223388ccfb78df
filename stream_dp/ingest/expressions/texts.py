"""Operations on text. All but `concat` work on the entries of a column, and not on its rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.expressions.values import Numbers, Strings, Truths, Value, string_array, truths
from stream_dp.spec.expressions.versions import sortable

# Unicode's spaces, which are what `trim` removes unless it is told otherwise.
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
# From this many entries, finding the distinct ones costs less than a regular expression on each.
_MANY = 64


def _change(change: Callable[..., pa.Array], value: Strings, *constants: Any) -> Strings:
    return Strings(change(value.entries, *constants), value.codes)


def _test(test: Callable[..., pa.Array], value: Strings, *constants: Any) -> Truths:
    return value.by_row(truths(arrays.true(test(value.entries, *constants)), ~arrays.valid(value.entries)))


def _once_each(operation: Callable[..., Value], value: Strings, *constants: Any) -> Value:
    return operation(value.distinct() if len(value.entries) >= _MANY else value, *constants)


def _recase(ascii_only: Callable[..., pa.Array], general: Callable[..., pa.Array], entries: pa.Array) -> pa.Array:
    return (ascii_only if arrays.to_bytes(entries)[0].max(initial=0) < 0x80 else general)(entries)


def _length(value: Strings) -> Numbers:
    lengths = arrays.to_numpy(pc.utf8_length(value.entries), np.int32)
    return value.by_row(np.where(arrays.valid(value.entries), lengths, np.nan))


def _substring(entries: pa.Array, start: int, length: int | None = None) -> pa.Array:
    """A start before the text's beginning uses up some of the length, as in DuckDB."""
    if start < 0 and length is not None and start + length < 0:
        return pc.utf8_slice_codeunits(entries, start, start + length)
    return _substring_from_the_beginning(entries, start, length if start > 0 else None)


def _substring_from_the_beginning(entries: pa.Array, start: int, length: int | None = None) -> pa.Array:
    rest = entries if start == 1 else pc.utf8_slice_codeunits(entries, start - (start > 0))
    return rest if length is None else pc.utf8_slice_codeunits(rest, 0, length)


def _versions(entries: pa.Array) -> pa.Array:
    return arrays.from_values([sortable(text or "") for text in entries.to_pylist()], pa.string())


def _before(entries: pa.Array, separator: str) -> pa.Array:
    """Each text is seen as two, cut at the separator, so that only the first is copied."""
    data, offsets = arrays.to_bytes(entries)
    present, found = arrays.valid(entries), arrays.to_numpy(pc.find_substring(entries, separator), np.int32)
    cuts = np.empty(2 * len(entries) + 1, np.int32)
    cuts[::2], cuts[1::2] = offsets, np.where(present & (found >= 0), offsets[:-1] + found, offsets[1:])
    firsts = arrays.from_numpy(np.arange(0, 2 * len(entries), 2, dtype=np.int32), present)
    return arrays.from_bytes(data.data, cuts, pa.string()).take(firsts)


def _split_part(entries: pa.Array, separator: str, place: int) -> pa.Array:
    if place == 1 and len(entries):
        return _before(entries, separator)
    parts = pc.split_pattern(entries, separator, max_splits=place if place > 0 else None)
    offsets, texts = arrays.to_numpy(parts.offsets, np.int32), parts.values
    chosen = offsets[:-1] + (place - 1) if place > 0 else offsets[1:] + place
    absent, present = (chosen < offsets[:-1]) | (chosen >= offsets[1:]), arrays.valid(entries)
    if (absent & present).any():
        chosen[absent], texts = len(texts), pa.concat_arrays([texts, string_array(("",))])
    return texts.take(arrays.from_numpy(chosen, present))


def _concat(*args: Any) -> Strings:
    *values, skips_nulls = args
    empty = string_array(("",))[0]
    parts = [value.plain() for value in values]
    return Strings(pc.binary_join_element_wise(*parts, empty, null_handling="replace" if skips_nulls else "emit_null"))


OPERATIONS: dict[str, Callable[..., Value]] = {
    "lower": partial(_change, partial(_recase, pc.ascii_lower, pc.utf8_lower)),
    "upper": partial(_change, partial(_recase, pc.ascii_upper, pc.utf8_upper)),
    "trim": partial(_change, lambda entries, characters=_SPACES: pc.utf8_trim(entries, characters)),
    "substring": partial(_change, _substring),
    "substring from the beginning": partial(_change, _substring_from_the_beginning),
    "version": partial(_once_each, partial(_change, _versions)),
    "replace": partial(_change, pc.replace_substring),
    "split_part": partial(_change, _split_part),
    "substitute": partial(_once_each, partial(_change, pc.replace_substring_regex)),
    "matches": partial(_once_each, partial(_test, pc.match_substring_regex)),
    "starts_with": partial(_test, pc.starts_with),
    "ends_with": partial(_test, pc.ends_with),
    "contains": partial(_test, pc.match_substring),
    "one_of": partial(_test, lambda entries, texts: pc.is_in(entries, string_array(texts))),
    "length": _length,
    "concat": _concat,
}
# The operations whose result can be longer than what they were given.
GROWING = ("lower", "upper", "replace", "substitute", "concat")
