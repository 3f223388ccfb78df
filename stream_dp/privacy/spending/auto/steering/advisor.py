"""One window's course: profile the users if that is due, bound them, and check how far they were scaled down.

A high check means that users have changed. This window's own lengths are then profiled at once, and the users are
bounded again before anything is drawn. Only if that fails, or comes too late, does the release get a caveat.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Caveat, Floats, Noisy, NoisyParts
from stream_dp.privacy.spending.auto.credit import Purse
from stream_dp.privacy.spending.auto.looks import Looks, look_stddev, pooled
from stream_dp.privacy.spending.auto.steering import profile
from stream_dp.privacy.spending.auto.steering.choice import NoiseChoice
from stream_dp.privacy.spending.auto.steering.funds import FOR_CHECK, Funds
from stream_dp.privacy.spending.auto.steering.knowledge import Course, Knowledge
from stream_dp.privacy.spending.auto.terms import Yardstick, blocks_of
from stream_dp.privacy.spending.base import Share
from stream_dp.spec.metric import Metric

_PROFILES_A_PERIOD = 5
# Costs are in average windows' charges. These are of a profile that is due at the least, of one that is drawn when
# nothing is known or a check is high, and of a second check.
_LEAST_PROFILE, _FULL_PROFILE, _SECOND_CHECK = 0.1, 0.5, 3 * FOR_CHECK
# A profile is drawn again, up to its full cost, until it has found this many times its noise in users. With nothing
# known that goes on until it has found the second figure, or cost this part of the share.
_SHARP, _FOUND, _MOST_FOR_A_SEARCH = 40, 15, 0.1
_MOST_TRIES = 3
# Values are profiled anew once their mean has moved by this part of its size, and of their distance from it.
_FAR = 0.75
# A check may pass what is expected by this factor, since the profile is only a guide.
_SLACK = 1.25
# In standard deviations past that: a check that is drawn again, and one that is high.
_SUSPECT, _HIGH = 1.3, 3.3
# Smaller excesses add up from window to window, less the first figure each time, until they pass the second.
_DRIFT_FORGIVEN, _HIGH_DRIFT = 0.5, 6.5


class Advisor:
    """For the period's release number `step`. It changes `knowledge` and `course` as it learns."""

    def __init__(
        self,
        metric: Metric,
        listed_keys: int,
        share: Share,
        step: int,
        knowledge: Knowledge,
        course: Course,
        purse: Purse,
        looks: Looks,
    ) -> None:
        self._metric, self._listed_keys, self._share, self._step = metric, listed_keys, share, step
        self._knowledge, self._course, self._looks = knowledge, course, looks
        self._blocks, self._rule = blocks_of(metric), share.budget.rule()
        self._is_new = not any(known.activity for known in knowledge.blocks)
        self._funds = Funds(share, purse, course, is_searching=self._is_new and step > 1)
        self._yardstick = Yardstick(step, knowledge.mean, course.since)
        self._checks: list[Noisy] = []
        self._spent_on_lengths, self._power = 0.0, 1

    def bound_users(self) -> None:
        course, funds = self._course, self._funds
        if self._step >= course.next_profile:
            self._scheduled_profile()
        if self._share.is_last:
            funds.stop_saving(but=FOR_CHECK + _SECOND_CHECK)
        self._try(self._choose())
        course.drift = max(course.drift + self._excess(self._checks[:1]) - _DRIFT_FORGIVEN, 0)
        is_high = self._excess(self._checks) > _HIGH or course.drift > _HIGH_DRIFT
        for _ in range(_MOST_TRIES - 1):
            if not is_high or not self._profile_the_change():
                break
            wider = self._choose()
            wider.at_least(self._choice)
            self._try(wider)
            is_high = self._excess(self._checks) > _HIGH
        course.paced += funds.pace
        funds.settled()

    def _choose(self) -> NoiseChoice:
        funds = self._funds
        return NoiseChoice(
            self._metric, self._blocks, self._listed_keys, self._knowledge, self._rule, funds.pace, funds.credit
        )

    def _try(self, choice: NoiseChoice) -> None:
        """Where the plan itself trims many users, the check counts mostly those who are cut hard."""
        units = self._funds.units_for(FOR_CHECK)
        stddev = look_stddev(self._rule, units)
        self._choice, self._power = choice, next((p for p in (1, 2, 3) if choice.expected_check(p) <= stddev), 4)
        self._looks.bound(self._yardstick, choice.stddevs, self._funds.for_credit, self._power)
        self._checks = [self._looks.check(units)] if units else []
        if self._excess(self._checks) > _SUSPECT:
            self._check_again()

    def _check_again(self) -> None:
        if units := self._funds.units_for(_SECOND_CHECK):
            self._checks.append(self._looks.check(units))

    def _excess(self, checks: Sequence[Noisy], counts_only: bool = False) -> float:
        """In standard deviations of these draws together."""
        if not checks:
            return 0
        drawn = pooled(checks)
        return float(drawn.value.item() - _SLACK * self._choice.expected_check(self._power, counts_only)) / drawn.stddev

    def _scheduled_profile(self) -> None:
        """Profiles come at windows 1, 2, 4, 8… of the activity, until that is known over as many, then at even gaps."""
        course, share, knowledge = self._course, self._share, self._knowledge
        windows = self._step - course.since + 1
        is_restart = windows == 1 and min(known.windows for known in knowledge.blocks) <= 1
        cost = max(self._funds.spare - FOR_CHECK, _FULL_PROFILE if is_restart else _LEAST_PROFILE)
        search = _MOST_FOR_A_SEARCH * share.windows if self._is_new and windows == 1 else 0
        found = self._profile(windows == 1, cost, max(search, _FULL_PROFILE), is_routine=not is_restart)
        for known, users in zip(knowledge.blocks, found or (), strict=False):
            if users and (windows == 1 or not known.lengths):
                # At worst, a user's activity was all in one window.
                known.lengths = _lengthened(users, windows)
            if users and (2 * windows >= known.windows or _typical(users) < _typical(known.activity)):
                known.activity, known.windows = users, max(windows, known.windows)
        if windows == 1:
            knowledge.profiled_centre = self._yardstick.centre
        last = self._step + share.windows - share.released - 1
        known_over = max(windows, min(known.windows for known in knowledge.blocks))
        gap = min(known_over, math.ceil(share.windows / _PROFILES_A_PERIOD))
        course.next_profile = self._step + gap
        if course.next_profile > last - gap // 2:
            # A profile near the end is of use only to the next period.
            course.next_profile = last if share.budget.renew else last + 1

    def _profile_the_change(self) -> bool:
        """Returns whether that could be paid for. Nothing that was known of activity holds any longer."""
        cost = max(_FULL_PROFILE * len(self._blocks), self._spent_on_lengths)
        if (found := self._profile(True, cost, cost)) is None:
            return False
        for known, users in zip(self._knowledge.blocks, found, strict=True):
            if users:
                known.lengths, known.activity, known.windows, known.signal = users, users, 1, None
        self._knowledge.precision, self._knowledge.profiled_centre = 0, self._yardstick.centre
        self._start_again()
        return True

    def _start_again(self) -> None:
        """From the next window on, so that a spike is forgotten at once."""
        self._course.since = self._course.next_profile = self._step + 1
        self._course.drift = 0

    def _profile(self, alone: bool, cost: float, most: float, is_routine: bool = False) -> list[profile.Histogram] | None:
        """Each block's users. None if no draw could be paid for."""
        before = [known.lengths if alone else known.activity for known in self._knowledge.blocks]
        draws: Sequence[Noisy] = ()
        spent = 0.0

        def draw(cost: float) -> bool:
            nonlocal draws, spent
            if (units := self._funds.units_for_profile(cost, is_routine)) < max(cost * self._funds.average / 8, 1):
                return False
            draws, spent = self._looks.profile(self._yardstick, alone, units), spent + units / self._funds.average
            return True

        def believed() -> tuple[list[Floats], float]:
            drawn = pooled(draws)
            pairs = zip(drawn.value, before, strict=True)
            return [profile.believed(noisy, drawn.stddev, earlier) for noisy, earlier in pairs], drawn.stddev

        if not draw(cost):
            return None
        while True:
            users, stddev = believed()
            found = min(each.sum() for each in users) / stddev
            limit = most if found < _FOUND else min(most, _FULL_PROFILE) if found < _SHARP else 0
            if spent > 0.8 * limit or not draw(min(limit - spent, max(2 * spent, _FULL_PROFILE))):
                break
        runs = [profile.doubtful_run(each, stddev, earlier) for each, earlier in zip(users, before, strict=True)]
        is_drawn = any(runs) and draw(spent)
        for number, run in enumerate(runs):
            if run and not (is_drawn and profile.is_confirmed(run, draws[-1].value[number], draws[-1].stddev)):
                users[number][run] = 0
        self._spent_on_lengths += spent * alone
        return [profile.with_tails(each, stddev, block.counts) for each, block in zip(users, self._blocks, strict=True)]

    def review(self, levels: Sequence[NoisyParts]) -> tuple[float | None, dict[Kind, frozenset[Caveat]]]:
        """Learn from the drawn release. Returns what it states as `kept`, and its parts' caveats."""
        knowledge, choice = self._knowledge, self._choice
        memory = max(self._share.windows / (2 * _PROFILES_A_PERIOD), 2)
        is_surprise = knowledge.read_release(self._blocks, levels, choice.kept or 1, memory)
        if is_surprise and len(self._checks) < 2:
            self._check_again()
        kept, caveats = choice.kept, dict.fromkeys(levels[0].parts, frozenset([Caveat.UNPROFILED]))
        if kept is None:
            if is_surprise:
                self._start_again()
            return None, caveats
        caveats = {}
        if self._excess(self._checks) > _HIGH:
            lost = pooled(self._checks).value.item() - choice.expected_check(self._power)
            kept *= 1 - min(lost / max(choice.active_users, 1), 0.9)
            caveats = dict.fromkeys(self._parts_cut(list(levels[0].parts)), frozenset([Caveat.CUT]))
            self._start_again()
        elif Kind.CENTRED_SUM in levels[0].parts and self._centre_has_moved():
            for known in knowledge.blocks:
                known.windows = 1
            self._start_again()
        return round(kept, 4), caveats

    def _parts_cut(self, kinds: list[Kind]) -> list[Kind]:
        """Counts are spared if a check of their own finds nothing."""
        values = [kind for kind in kinds if not kind.counts]
        if values and values != kinds and (units := self._funds.units_for(_SECOND_CHECK)):
            drawn = self._looks.check(units, counts_only=True)
            if drawn.stddev < 2 * pooled(self._checks).stddev and self._excess([drawn], counts_only=True) < _SUSPECT:
                return values
        return kinds

    def _centre_has_moved(self) -> bool:
        was = self._knowledge.profiled_centre
        return abs(self._knowledge.mean - was) > max(self._choice.distance_from_centre(), abs(was)) * _FAR


def _typical(histogram: profile.Histogram) -> float:
    """The bound that keeps nine events in ten."""
    return float(np.interp(0.9, profile.KEPT_CHOICES, profile.users_in(histogram).bounds))


def _lengthened(activity: profile.Histogram, windows: int) -> profile.Histogram:
    shift = round(math.log2(windows))
    moved = (0.0,) * shift + tuple(users / windows for users in activity[: len(activity) - shift])
    return moved if any(moved) else activity
