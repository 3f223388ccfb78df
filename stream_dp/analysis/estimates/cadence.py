"""What the length of a metric's windows implies: which seasons to look for, and how far back its history reaches."""

from __future__ import annotations

from dataclasses import dataclass
from zoneinfo import ZoneInfo

from stream_dp.release import Release
from stream_dp.spec.times import SECOND, Span, parse_instant, to_datetime

_DAY = 86_400 * SECOND
_MONTH = 2_629_746 * SECOND
# A series needs several cycles to show a season, and so longer seasons than this are left out.
_LONGEST_SEASON = 168
_SHORTEST_ERA = 256


@dataclass(frozen=True)
class Cadence:
    """`step` is the usual time from one release to the next, in nanoseconds.

    Time is cut into eras of some hundred steps, counted from 1970. An estimate rests on the releases of its own era
    and the one before.
    """

    step: int

    @classmethod
    def of(cls, release: Release) -> Cadence:
        """Days and months vary in length, and all of a metric's releases must give the same step."""
        if release.every:
            length = Span.parse(release.every).typical
        else:
            length = parse_instant(release.end_text) - parse_instant(release.start_text)
        unit = _MONTH if length > 27.5 * _DAY else _DAY if length > 0.9 * _DAY else 1
        return cls(max((length + unit // 2) // unit, 1) * unit)

    @property
    def seasons(self) -> list[int]:
        """A day and a week, as numbers of windows."""
        whole = [length // self.step for length in (_DAY, 7 * _DAY) if length % self.step == 0]
        return [windows for windows in whole if 1 < windows <= _LONGEST_SEASON]

    @property
    def _era(self) -> int:
        return self.step * max(_SHORTEST_ERA, 4 * max(self.seasons, default=0))

    def era(self, end: int) -> int:
        return end // self._era

    def history_start(self, end: int) -> int:
        """The estimate of a window with this end does not depend on windows that end before the result."""
        return (self.era(end) - 1) * self._era

    def steps(self, length: int) -> int:
        return max(round(abs(length) / self.step), 1)

    def clock_change(self, one_end: int, next_end: int, timezone: str) -> int:
        """By how many steps the clocks moved between the starts of two windows, in the direction of travel."""
        one, other = (to_datetime(end - self.step).astimezone(ZoneInfo(timezone)) for end in (one_end, next_end))
        moved = (other.replace(tzinfo=None) - one.replace(tzinfo=None)).total_seconds() * SECOND - (next_end - one_end)
        return round(moved / self.step) * (1 if next_end > one_end else -1)
