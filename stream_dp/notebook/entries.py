"""One window's funnel, histogram or vector: a bar for each key and entry, with its interval."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from stream_dp.escaping import printable
from stream_dp.notebook.chosen_keys import add_legend, choose, name_of
from stream_dp.release import Release

_MOST_TICKS = 12


def draw(release: Release, stat: str, wanted: Sequence[str] | None, axes: Axes) -> None:
    """Under a caveat the bars are hatched, and an interval with an unknown end is left out."""
    (keys, others), columns = choose([release], wanted), release.stats[stat]
    rows, width = {key: row for row, key in enumerate(release.key_rows)}, 0.8 / max(len(keys), 1)
    legend: list[tuple[Artist, str]] = []
    for place, key in enumerate(keys):
        value, low, high = (np.array(columns[name][rows[key]], float) for name in ("value", "low", "high"))
        at = np.arange(len(value)) + (place + 0.5) * width - 0.4
        bars = axes.bar(at, value, width * 0.92, hatch="//" if columns.get("caveats") else None)
        axes.vlines(at, low, high, color="black", linewidth=1)
        if stat == "funnel":
            rates = ["", *(f"{rate:.0%}" for rate in release.stats["step_rate"]["value"][rows[key]])]
            for x, top, rate in zip(at, np.fmax(value, high), rates, strict=True):
                axes.annotate(rate, (x, top), (0, 2), textcoords="offset points", ha="center", fontsize=8)
        legend.append((bars[0], name_of(key) + "".join(f" ({each})" for each in columns.get("caveats", ()))))
    if stat == "funnel":
        axes.set_xticks(range(len(release.steps or ())), [printable(step)[:30] for step in release.steps or ()])
        axes.set_ylabel("users, and % of the step before")
    elif edges := columns.get("edges"):
        every = -(-len(edges) // _MOST_TICKS)
        axes.set_xticks(np.arange(len(edges))[::every] - 0.5, [f"{edge:.4g}" for edge in edges[::every]])
    add_legend(axes, legend, others)
