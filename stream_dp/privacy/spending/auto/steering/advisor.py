"""One window's course: profile the users if that is due, bound them, and check how far they were scaled down.

A high check means that users have changed. This window's own lengths are then profiled at once, and the users are
bounded again before anything is drawn. Only if that fails, or comes too late, does the release get a caveat.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Caveat, Noisy, NoisyParts
from stream_dp.privacy.spending.auto.credit import Purse
from stream_dp.privacy.spending.auto.looks import Looks, look_stddev, pooled
from stream_dp.privacy.spending.auto.steering import profile
from stream_dp.privacy.spending.auto.steering.choice import NoiseChoice
from stream_dp.privacy.spending.auto.steering.funds import FOR_CHECK, Funds
from stream_dp.privacy.spending.auto.steering.knowledge import Course, Knowledge
from stream_dp.privacy.spending.auto.steering.survey import FULL_PROFILE, Survey
from stream_dp.privacy.spending.auto.terms import Yardstick, blocks_of
from stream_dp.privacy.spending.base import Share
from stream_dp.spec.metric import Metric

_PROFILES_A_PERIOD = 5
# In average windows' charges: the least cost of a profile that is due, and that of a second check.
_LEAST_PROFILE, _SECOND_CHECK = 0.15, 3 * FOR_CHECK
# The part of the share that a first profile may cost while it finds nobody.
_MOST_FOR_A_SEARCH = 0.1
_MOST_TRIES = 3
# In standard deviations of a usual check: the users that a profile must have found.
_FEWEST_USERS = 1.8
# Values are profiled anew once their mean has moved by this part of its size, and of their distance from it.
_FAR = 0.55
# A check may pass what is expected by this factor, since the profile is only a guide.
_SLACK = 1.25
# In standard deviations past that: a check that is drawn again, one that is high, and one that is still high.
_SUSPECT, _HIGH, _STILL_HIGH = 1.3, 3.3, 2.3
# Smaller excesses add up from window to window, less the first figure each time, to a sum that calls for a
# profile, and then to one that counts as high.
_DRIFT_FORGIVEN, _SUSPECT_DRIFT, _HIGH_DRIFT = 0.5, 3.5, 6.0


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
        self._spent_on_lengths, self._power, self._was_high = 0.0, 1, False

    def bound_users(self) -> None:
        course, funds = self._course, self._funds
        if self._step >= course.next_profile:
            self._scheduled_profile()
        elif self._step == course.next_lengths:
            self._profile_lengths(FULL_PROFILE / 2, FULL_PROFILE, is_routine=False)
        if self._share.is_last:
            funds.stop_saving(but=FOR_CHECK + _SECOND_CHECK)
        self._try(self._choose())
        for tries in range(1, _MOST_TRIES):
            if not self._is_high():
                break
            if tries > 1:
                funds.take_credit_as_spent()
            if not self._profile_the_change() and not (tries > 1 and funds.can_pay(FOR_CHECK)):
                break
            wider = self._choose()
            wider.at_least(self._choice)
            self._try(wider)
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
        if self._excess(self._checks) > _SUSPECT * (1 if choice.is_profiled else 2) or self._was_high:
            self._check_again()

    def _check_again(self) -> None:
        if self._funds.can_pay(FOR_CHECK / 2):
            self._checks.append(self._looks.check(self._funds.units_for(_SECOND_CHECK)))

    def _excess(self, checks: Sequence[Noisy], counts_only: bool = False) -> float:
        """In standard deviations of these draws together."""
        if not checks:
            return 0
        drawn = pooled(checks)
        return float(drawn.value.item() - _SLACK * self._choice.expected_check(self._power, counts_only)) / drawn.stddev

    def _is_high(self) -> bool:
        """While nobody has been found, a few users more than that are no news, and would only use up the search."""
        excess = self._excess(self._checks)
        if not self._choice.is_profiled:
            return excess > 2 * _HIGH
        return excess > (_STILL_HIGH if self._was_high else _HIGH) or (excess > _SUSPECT and self._drift > _HIGH_DRIFT)

    @property
    def _drift(self) -> float:
        """With this window's checks, in standard deviations of a first check."""
        if not self._checks:
            return self._course.drift
        excess = self._excess(self._checks) * pooled(self._checks).stddev / self._checks[0].stddev
        return min(max(self._course.drift + excess - _DRIFT_FORGIVEN, 0), 1.5 * _HIGH_DRIFT)

    def _survey(self, alone: bool, is_routine: bool) -> Survey:
        before = [known.lengths if alone else known.activity for known in self._knowledge.blocks]
        return Survey(self._looks, self._funds, self._yardstick, self._blocks, before, alone, is_routine)

    def _scheduled_profile(self) -> None:
        """Profiles come at windows 1, 2, 4, 8… of the activity, until that is known over as many, then at even gaps."""
        course, share, blocks = self._course, self._share, self._knowledge.blocks
        windows, known_over = self._step - course.since + 1, max(known.windows for known in blocks)
        cost = max(self._funds.spare - FOR_CHECK, _LEAST_PROFILE if known_over > 1 or windows > 1 else FULL_PROFILE)
        if windows == 1:
            is_search = self._is_new or (self._step == 1 and not all(known.activity for known in blocks))
            most = max(_MOST_FOR_A_SEARCH * share.windows * is_search, FULL_PROFILE)
            found = self._profile_lengths(cost, most, is_routine=known_over > 1 and not is_search)
        else:
            found = self._survey(alone=False, is_routine=True).users(cost, FULL_PROFILE) or []
        for known, users in zip(blocks, found, strict=False):
            if users:
                known.take_activity(users, windows)
        last = self._step + share.windows - share.released - 1
        gap = min(max(windows, known_over * (course.since == 1)), math.ceil(share.windows / _PROFILES_A_PERIOD))
        course.next_profile = self._step + gap
        if course.next_profile > last - gap // 2:
            # A profile near the end is of use only to the next period.
            course.next_profile = last if share.budget.renew else last + 1

    def _profile_lengths(self, cost: float, most: float, is_routine: bool) -> list[profile.Histogram]:
        """Of this window alone. It is empty if nothing could be paid."""
        survey, knowledge = self._survey(alone=True, is_routine=is_routine), self._knowledge
        found = survey.users(cost, most) or []
        self._spent_on_lengths += survey.spent
        grown = [known.take_lengths(users) for known, users in zip(knowledge.blocks, found, strict=False) if users]
        if found:
            knowledge.profiled_centre = self._yardstick.centre
        if any(grown):
            self._course.drift = 0
        if any(grown) and self._course.since < self._step:
            self._course.since, self._course.next_profile = self._step + 1, self._step + 2
        return found

    def _profile_the_change(self) -> bool:
        """Returns whether that could be paid for. Nothing that was known of activity holds any longer."""
        self._was_high = True
        cost = max(FULL_PROFILE * len(self._blocks), self._spent_on_lengths)
        found = self._profile_lengths(cost, cost, is_routine=False)
        for known, users in zip(self._knowledge.blocks, found, strict=False):
            if users:
                known.activity, known.windows, known.signal = users, 1, None
        if any(found):
            self._knowledge.precision, self._knowledge.means_seen = 0, None
            self._start_again()
        return bool(found)

    def _start_again(self) -> None:
        """From the next window on, so that a spike is forgotten at once."""
        self._course.since = self._course.next_profile = self._step + 1
        for known in self._knowledge.blocks:
            known.windows = min(known.windows, 1)

    def review(self, levels: Sequence[NoisyParts]) -> tuple[float | None, dict[Kind, frozenset[Caveat]]]:
        """Learn from the drawn release. Returns what it states as `kept`, and its parts' caveats."""
        course, choice, kinds, kept = self._course, self._choice, list(levels[0].parts), self._choice.kept
        was_drift, course.drift = course.drift, self._drift
        memory = max(self._share.windows / (2 * _PROFILES_A_PERIOD), 2)
        is_surprise = self._knowledge.read_release(self._blocks, levels, kept or 1, memory)
        if is_surprise or (kept and was_drift < _SUSPECT_DRIFT <= course.drift):
            course.next_lengths = self._step + 1
        # With so few users, no check would notice if all of them were cut.
        if kept is None or choice.active_users < _FEWEST_USERS * self._usual_check:
            return None, dict.fromkeys(kinds, frozenset([Caveat.UNPROFILED]))
        if is_surprise and len(self._checks) < 2:
            self._check_again()
        if self._is_high():
            lost = pooled(self._checks).value.item() - choice.expected_check(self._power)
            kept *= 1 - min(lost / max(choice.active_users, 1), 0.9)
            self._funds.take_credit_as_spent()
            self._start_again()
            return round(kept, 4), dict.fromkeys(self._parts_cut(kinds), frozenset([Caveat.CUT]))
        if Kind.CENTRED_SUM in kinds and self._centre_has_moved():
            course.next_lengths = self._step + 1
            if course.since == self._step:
                self._start_again()
        return round(kept, 4), {}

    @property
    def _usual_check(self) -> float:
        return look_stddev(self._rule, max(int(FOR_CHECK * self._funds.average), 1))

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
