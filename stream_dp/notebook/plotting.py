"""A figure with a panel for each metric and statistic. Each kind of panel is a function of its own module."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stream_dp.errors import UsageError
from stream_dp.escaping import printable
from stream_dp.notebook import cohorts, entries, series
from stream_dp.release import Release

Draw = Callable[[Axes], None]

_MOST_PANELS = 24
# Without the first two, a key between dollar signs would be read as a formula.
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


def _panels(
    releases: list[Release], stats: Sequence[str] | None, keys: Sequence[str] | None
) -> Iterator[tuple[str, Draw]]:
    """Of one metric, in the order of its windows, since its last change of meaning."""
    latest = next((each for each in reversed(releases) if each.status == "published"), None)
    if latest is None:
        return
    releases = [each for each in releases if each.comparable_since == latest.comparable_since]
    name = latest.metric + " (estimated)" * latest.estimated + " (trial)" * latest.trial
    for stat in (each for each in latest.stats if stats is None or each in stats):
        if stat in ("step_rate", "overall_rate"):
            continue
        if "entry.age" in latest.keys and stat == "users":
            yield f"{name}: the part of each cohort that came back", partial(cohorts.draw, releases, keys)
        elif latest.is_list(stat):
            yield f"{name}: {stat}, from {latest.start:%Y-%m-%d %H:%M}", partial(entries.draw, latest, stat, keys)
        else:
            yield f"{name}: {stat}", partial(series.draw, releases, stat, keys)


def figure_of(releases: Iterable[Release], stats: Sequence[str] | None, keys: Sequence[str] | None) -> Figure:
    by_metric = defaultdict(list)
    for release in sorted(releases, key=lambda each: each.end):
        by_metric[release.stream, release.metric, release.estimated].append(release)
    panels = [panel for own in by_metric.values() for panel in _panels(own, stats, keys)]
    if not 0 < len(panels) <= _MOST_PANELS:
        raise UsageError(
            f"there are {len(panels)} statistics to draw, and a figure takes 1 to {_MOST_PANELS}; "
            "give it the published releases of a few metrics, and check `stats`"
        )
    with matplotlib.rc_context(_STYLE):
        figure = _ShownFigure(figsize=(9, 3.4 * len(panels)), layout="constrained")
        for (title, draw), axes in zip(panels, figure.subplots(len(panels), squeeze=False)[:, 0], strict=True):
            axes.set_title(printable(title))
            draw(axes)
    return figure


class _ShownFigure(Figure):
    """It shows itself in a notebook, once, whether or not pyplot has been set up there."""

    def _repr_png_(self) -> bytes:
        with io.BytesIO() as image:
            self.savefig(image, format="png")
            return image.getvalue()
