"""A comparison as an Arrow table. It imports little, since the client needs it too."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import pyarrow as pa

from stream_dp.showing.arrow import shown_as

UNEVEN = (
    "The groups' sizes differ more than an even split would explain. Unless that was planned, check how users are "
    "assigned and logged before trusting the result."
)

_NUMBERS = ["users", "control_users", "value", "control_value"]
_NUMBERS += [name + end for name in ("difference", "relative") for end in ("", "_low", "_high")]


def comparison_table(comparison: Mapping[str, Any]) -> pa.Table:
    """A key field whose name is taken gets the prefix `key_`, and is null in the rows of a level that adds it up."""
    rows = comparison["rows"]

    def repeated(value: object, kind: pa.DataType) -> pa.Array:
        return pa.repeat(pa.scalar(value, kind), len(rows))

    times = {
        end: repeated(datetime.fromisoformat(comparison[end]), pa.timestamp("us", "UTC")) for end in ("start", "end")
    }
    columns = {"control": repeated(comparison["control"], pa.string())}
    if "step" in comparison:
        columns["step"] = repeated(comparison["step"], pa.int64())
    columns |= {name: pa.array([row[name] for row in rows], pa.float64()) for name in _NUMBERS}
    columns["uneven_split"] = pa.array([row["uneven_split"] for row in rows], pa.bool_())
    columns["caveats"] = pa.array([" ".join(row["caveats"]) or None for row in rows], pa.string())
    notes = ([*[UNEVEN] * row["uneven_split"], *comparison["notes"]] for row in rows)
    columns["note"] = pa.array([" ".join(each) or None for each in notes], pa.string())
    if "trial" in comparison:
        columns["trial"] = repeated(True, pa.bool_())
    keys = {
        f"key_{name}" if name.lower() in columns | times else name: pa.array(
            [row["keys"].get(name) for row in rows], pa.string()
        )
        for name in comparison["fields"]
    }
    title = f"{comparison['stream']}/{comparison['metric']}, with 95% intervals that cover sampling and noise"
    return shown_as(title, pa.table(times | keys | columns))
