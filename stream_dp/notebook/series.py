"""A statistic over time: a line a key, with its interval as a band, and marks for caveats and changes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from stream_dp.notebook.chosen_keys import add_legend, choose, name_of
from stream_dp.release import Release


def draw(releases: Sequence[Release], stat: str, wanted: Sequence[str] | None, axes: Axes) -> None:
    """A window that is withheld, or that hides a key, is a gap. A value under a caveat is hollow and has no band."""
    keys, others = choose(releases, wanted)
    starts, ends = (dates.date2num([getattr(each, edge) for each in releases]) for edge in ("start", "end"))
    times = ends if releases[-1].every or releases[-1].cumulative else starts
    rows = [{key: row for row, key in enumerate(each.key_rows)} if stat in each.stats else {} for each in releases]
    has_caveat = np.array([bool(each.stats.get(stat, {}).get("caveats")) for each in releases])
    legend: list[tuple[Artist, str]] = []
    marks: dict[str, Artist] = {}
    for key in keys:
        found = [
            (each.stats[stat], own[key]) if key in own else ({}, 0) for each, own in zip(releases, rows, strict=True)
        ]
        value, low, high, change = (
            np.array([columns[name][row] if name in columns else None for columns, row in found], float)
            for name in ("value", "low", "high", "change")
        )
        [line] = axes.plot(times, np.where(has_caveat, np.nan, value), marker=".", markersize=4, linewidth=1.3)
        colour = line.get_color()
        axes.fill_between(times, np.where(has_caveat, np.nan, low), high, color=colour, alpha=0.2, linewidth=0)
        if len(releases) == 1 and not has_caveat[0]:
            axes.vlines(times, low, high, color=colour, alpha=0.4, linewidth=4)
        for name, marker, where in (
            ("under a caveat", "o", has_caveat),
            ("a rise", "^", change > 0),
            ("a drop", "v", change < 0),
        ):
            if where.any():
                face = "white" if marker == "o" else colour
                [marks[name]] = axes.plot(times[where], value[where], marker, color=colour, markerfacecolor=face)
        legend.append((line, name_of(key)))
    half = np.min(np.diff(times), initial=ends[0] - starts[0]) / 2
    for time in times[has_caveat]:
        axes.axvspan(time - half, time + half, color="orange", alpha=0.15, linewidth=0)
    axes.xaxis.set_major_locator(locator := dates.AutoDateLocator())
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    axes.grid(axis="y", alpha=0.25)
    add_legend(axes, [*legend, *((artist, name) for name, artist in marks.items())], others)
