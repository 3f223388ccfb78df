"""Noisy parts as the fields of a published release, and the way back from those fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stream_dp.analysis.statistics import estimate
from stream_dp.analysis.statistics.intervals import tidy
from stream_dp.analysis.statistics.linear import PRECISION
from stream_dp.privacy.noise.noiser import NoisyRelease
from stream_dp.privacy.noise.noisy import Noisy, NoisyParts

# The statistic that shows a part as it is. Other parts are published apart, so that roll-ups can add them.
_SHOWN_AS = {"count": "count", "users": "users", "sum": "sum", "vector": "sum", "histogram": "histogram"}


def published_fields(release: NoisyRelease) -> dict[str, Any]:
    """All of a release's JSON object but its identity and the budget, which the accountant adds."""
    metric = release.metric
    fields = {"status": "published", "noise": metric.noise, **_level_fields(release)}
    stated = {"dimensions": metric.dimensions, "cumulative": metric.cumulative, "per_user": metric.per_user}
    stated |= {"remember": metric.remember, "each": metric.each, "other": metric.other}
    fields |= {"bounds": release.calibration.stated} if release.calibration else {}
    stated["every"] = str(metric.every or "")
    totals = [{"by": list(level.metric.by), **_level_fields(level)} for level in release.coarser]
    return fields | {name: each for name, each in {**stated, "totals": totals}.items() if each}


def _level_fields(level: NoisyRelease) -> dict[str, Any]:
    fields = {"keys": level.keys, **write_content(level.metric.stats, level.noisy)}
    if level.windows_under is not None and level.metric.remember is not True:
        fields["windows_under_threshold"] = level.windows_under
    return fields | ({"threshold": level.threshold} if level.threshold else {})


def write_content(stats: Sequence[str], noisy: NoisyParts) -> dict[str, Any]:
    """A release's `stats`, and whatever else is needed to compute them again."""
    content: dict[str, Any] = {"stats": {stat: estimate(stat, noisy) for stat in stats}}
    unshown: dict[str, dict[str, Any]] = {
        name: {"value": tidy(part.value, part.stddev * PRECISION).tolist(), "stddev": part.stddev}
        for name, part in noisy.parts.items()
        if _SHOWN_AS.get(name) not in stats
    }
    if "histogram" in unshown:
        unshown["histogram"]["edges"] = list(noisy.edges)
    if noisy.automatic:
        for each in (*content["stats"].values(), *unshown.values()):
            each["kept"] = noisy.kept
    if noisy.centre is not None:
        content["centre"] = noisy.centre
    if unshown:
        content["parts"] = unshown
    if noisy.parts.keys() - {"count", "users"}:
        content["range"] = list(noisy.bounds)
    return content


def read_content(release: Mapping[str, Any]) -> NoisyParts:
    stats, found = release["stats"], dict(release.get("parts", {}))
    found |= {name: stats[name] for name in ("count", "users", "histogram") if name in stats}
    if "sum" in stats and "centred_sum" not in found:
        found["vector" if "dimensions" in release else "sum"] = stats["sum"]
    edges = tuple(found.get("histogram", {}).get("edges", ()))
    widths = {"histogram": (len(edges) - 1,), "vector": (release.get("dimensions", 0),)}
    parts = {
        name: Noisy(np.array(part["value"], np.float64).reshape(-1, *widths.get(name, ())), part["stddev"])
        for name, part in found.items()
    }
    low, high = release.get("range", (-1.0, 1.0))
    any_part = next(iter(found.values()))
    automatic, kept = "kept" in any_part, any_part.get("kept")
    return NoisyParts(parts, release["noise"], (low, high), edges, automatic, release.get("centre"), kept)
