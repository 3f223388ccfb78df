"""Which keys a chart draws, and what it calls them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from stream_dp.errors import UsageError
from stream_dp.escaping import printable
from stream_dp.release import Release

Key = tuple[str, ...]

_MOST_KEYS, _LONGEST_NAME = 6, 40


def name_of(key: Key) -> str:
    return ", ".join(key) or "total"


def choose(releases: Sequence[Release], wanted: Sequence[str] | None) -> tuple[list[Key], int]:
    """The wanted keys, or else the largest. Also how many others there are."""
    sizes: Counter[Key] = Counter()
    for release in (each for each in releases if each.stats):
        known = release.parts | release.stats
        values = next((known[name] for name in ("count", "users") if name in known), next(iter(release.stats.values())))
        sizes.update({key: np.abs(value).sum() for key, value in zip(release.key_rows, values["value"], strict=True)})
    if wanted is None:
        return [key for key, _ in sizes.most_common(_MOST_KEYS)], max(len(sizes) - _MOST_KEYS, 0)
    by_name = {name_of(key): key for key in sizes}
    if unknown := [name for name in wanted if name not in by_name]:
        raise UsageError(f"no release of {releases[-1].metric} has the key {unknown[0]!r}")
    return [by_name[name] for name in wanted], 0


def add_legend(axes: Axes, entries: Sequence[tuple[Artist, str]], others: int) -> None:
    """The names are given apart, since matplotlib leaves out an artist whose label starts with an underscore."""
    names = [printable(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…") for _, name in entries]
    title = f"the largest; {others:,} more" if others else None
    axes.legend([artist for artist, _ in entries], names, title=title, loc="upper left", bbox_to_anchor=(1, 1))
