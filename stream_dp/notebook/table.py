"""Many releases as one Arrow table, in which a sum over a column never adds keys to their own totals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pyarrow as pa

from stream_dp.errors import UsageError
from stream_dp.release import Release

_TIME = pa.timestamp("us", "UTC")
_FIRST = {"stream": pa.string(), "metric": pa.string(), "start": _TIME, "end": _TIME, "status": pa.string()}
_FIRST |= {"revision": pa.int64(), "level": pa.string()}
_LAST = {
    "kept": pa.float64(),
    "caveats": pa.string(),
}
_LAST |= dict.fromkeys(("cumulative", "estimated", "trial"), pa.bool_())
_ENDS = {"value": "", "low": "_low", "high": "_high", "change": "_change"}


def _numbers(level: Release, prefix: str) -> dict[str, pa.Array]:
    """A number and a list get different names, as an amendment may turn one into the other."""
    columns = {}
    for stat, found in level.stats.items():
        name = prefix + stat + "_list" * (level.is_list(stat) and stat in ("sum", "mean"))
        for end, suffix in (each for each in _ENDS.items() if each[0] in found):
            kind = pa.int8() if end == "change" else pa.float64()
            columns[name + suffix] = pa.array(found[end], pa.list_(kind) if level.is_list(stat) else kind)
    return columns


def _chosen(release: Release, by: Sequence[str] | None) -> list[tuple[Release, str]]:
    """The levels that go in the table, each with the prefix of its numbers."""
    if release.status != "published":
        return [(release, "")]
    if by is None:
        return [
            (release, ""),
            *((each, "_".join(["total", *(f"by_{name}" for name in each.keys), ""])) for each in release.totals),
        ]
    return [(each, "") for each in release.levels if set(each.keys) == set(by)]


def table_of(releases: Iterable[Release], by: Sequence[str] | None) -> pa.Table:
    levels = [(level, _numbers(level, prefix)) for release in releases for level, prefix in _chosen(release, by)]
    if by is not None and levels and not any(numbers for _, numbers in levels):
        levels = []
    if by is not None and not levels:
        raise UsageError(f"no release has a level by {list(by)}; add it to the metric's totals, or use rollup(by=…)")
    numbers = {name: column.type for _, own in levels for name, column in own.items()}
    taken = {name.lower() for name in (*_FIRST, *numbers, *_LAST)}
    keys = {field: f"key_{field}" if field.lower() in taken else field for level, _ in levels for field in level.keys}
    schema = pa.schema(_FIRST | dict.fromkeys(keys.values(), pa.string()) | numbers | _LAST)
    batches = []
    for level, own in levels:
        stated = {name: getattr(level, name) for name in (*_FIRST, *_LAST) if name not in ("level", "caveats")}
        stated["level"] = (", ".join(level.keys) or "total") if own else None
        stated["caveats"] = (
            " ".join(sorted({c for each in level.stats.values() for c in each.get("caveats", ())})) or None
        )
        own = own | {keys[field]: pa.array(values, pa.string()) for field, values in level.keys.items()}
        rows = len(next(iter(own.values()), [None]))
        columns = (own.get(each.name, pa.repeat(pa.scalar(stated.get(each.name), each.type), rows)) for each in schema)
        batches.append(pa.record_batch(list(columns), schema=schema))
    return pa.Table.from_batches(batches, schema).combine_chunks()
