"""Noisy parts as the fields of a published release, and the way back from those fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_dp.analysis.statistics import estimate
from stream_dp.analysis.statistics.caveats import caveats_of
from stream_dp.analysis.statistics.funnel import with_rates
from stream_dp.analysis.statistics.intervals import tidy
from stream_dp.analysis.statistics.linear import PRECISION
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noiser import NoisyRelease
from stream_dp.privacy.noise.noisy import Caveat, Noisy, NoisyParts
from stream_dp.privacy.spending import spending_for
from stream_dp.release import Release


def published_fields(release: NoisyRelease) -> dict[str, Any]:
    """All of a release's JSON object but its identity and the budget, which the accountant adds."""
    metric = release.level.metric
    fields = {"status": "published", "noise": metric.noise, **_level_fields(release)}
    stated: dict[str, Any] = {
        "dimensions": metric.dimensions,
        "cumulative": spending_for(metric).accumulates,
        "per_user": metric.per_user,
        "by_user": metric.is_mean_by_user,
    }
    stated |= {"remember": metric.remember, "each": metric.each, "other": metric.other}
    fields |= {"bounds": release.verdict.stated} if release.verdict else {}
    if metric.per_user or metric.funnel:
        # For `compare`, which must know if regular users can drop out.
        stated["max_windows"] = spending_for(metric).allowance
    stated["every"] = str(metric.every or "")
    stated |= {"steps": list(map(str, metric.funnel or ())), "within": str(metric.within or "")}
    if entry := metric.entry:
        stated["entry"] = {"where": str(entry.where or ""), "ages": entry.ages, "forget_after": str(entry.forget_after)}
        stated["entry"] = {name: each for name, each in stated["entry"].items() if each}
    totals = [{"by": list(each.level.by), **_level_fields(each)} for each in release.coarser]
    stated["caveats"] = sorted({caveat for level in (fields, *totals) for caveat in level.get("caveats", ())})
    return fields | {name: each for name, each in {**stated, "totals": totals}.items() if each}


def _level_fields(release: NoisyRelease) -> dict[str, Any]:
    fields = {"keys": release.keys, **write_content(with_rates(release.level.metric.stats), release.noisy)}
    if release.windows_under is not None and release.level.metric.remember is not True:
        fields["windows_under_threshold"] = release.windows_under
    return fields | ({"threshold": release.threshold} if release.threshold else {})


def write_content(stats: Sequence[str], noisy: NoisyParts) -> dict[str, Any]:
    """A release's `stats`, and whatever else is needed to compute them again."""
    content: dict[str, Any] = {"stats": {stat: estimate(stat, noisy) for stat in stats}}
    # Parts that no statistic shows are published apart, so that roll-ups can add them.
    unshown: dict[str, dict[str, Any]] = {
        kind.value: {"value": tidy(part.value, part.stddev * PRECISION).tolist(), "stddev": part.stddev}
        for kind, part in noisy.parts.items()
        if kind.statistic not in stats
    }
    if "histogram" in unshown:
        unshown["histogram"]["edges"] = list(noisy.edges)
    for name, part in unshown.items():
        if caveats := caveats_of([Kind(name)], noisy):
            part["caveats"] = caveats
    if caveats := caveats_of(noisy.parts, noisy):
        content["caveats"] = caveats
    if noisy.automatic:
        for each in (*content["stats"].values(), *unshown.values()):
            each["kept"] = noisy.kept
    if noisy.centre is not None:
        content["centre"] = noisy.centre
    if unshown:
        content["parts"] = unshown
    if noisy.parts.keys() - {Kind.COUNT, Kind.USERS, Kind.FURTHEST}:
        content["range"] = list(noisy.bounds)
    return content


def read_content(release: Release) -> NoisyParts:
    stats, found = release.stats, {Kind(name): part for name, part in release.parts.items()}
    found |= {kind: stats[kind] for kind in Kind if kind.counts and kind in stats}
    if "sum" in stats and Kind.CENTRED_SUM not in found:
        found[Kind.VECTOR if release.dimensions else Kind.SUM] = stats["sum"]
    edges = tuple(found.get(Kind.HISTOGRAM, {}).get("edges", ()))
    widths = {Kind.HISTOGRAM: (len(edges) - 1,), Kind.VECTOR: (release.dimensions or 0,)}
    widths[Kind.FURTHEST] = (len(release.steps or ()),)
    parts = {
        kind: Noisy(np.array(part["value"], np.float64).reshape(-1, *widths.get(kind, ())), part["stddev"])
        for kind, part in found.items()
    }
    low, high = release.range or (-1.0, 1.0)
    any_part = next(iter(found.values()), {})
    caveats = {kind: frozenset(map(Caveat, part["caveats"])) for kind, part in found.items() if "caveats" in part}
    steering = "kept" in any_part, release.centre, any_part.get("kept")
    return NoisyParts(parts, release.noise, (low, high), edges, *steering, caveats, release.per_user)
