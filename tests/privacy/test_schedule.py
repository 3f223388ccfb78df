from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_dp.privacy.schedule import Schedule
from tests.support.specs import make_spec

HOUR = 3600 * 10**9


def at(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000) * 10**6


def schedule(window, start, timezone="UTC", period="10y", renew=False):
    budget = {"start": start, "period": period, "renew": renew}
    return Schedule.of(make_spec(stream={"timezone": timezone}, budget=budget, window=window), "m")


def hours(grid, count):
    return [(grid.start(i + 1) - grid.start(i)) / HOUR for i in range(count)]


@pytest.mark.parametrize(
    ("timezone", "start", "lengths"),
    [
        ("America/New_York", "2024-03-09", [24, 23, 24]),
        ("America/New_York", "2024-11-02", [24, 25, 24]),
        ("Australia/Lord_Howe", "2024-10-05", [24, 23.5, 24]),
        ("America/Sao_Paulo", "2018-11-03", [24, 23, 24]),  # Midnight itself was skipped.
        ("Pacific/Apia", "2011-12-29", [24, 0, 24]),  # The whole of 30 December was.
    ],
)
def test_daily_windows_follow_the_local_calendar(timezone, start, lengths):
    assert hours(schedule("1d", start, timezone).windows, 3) == lengths


def test_windows_in_hours_take_no_notice_of_daylight_saving():
    assert hours(schedule("24h", "2024-03-09", "America/New_York").windows, 3) == [24, 24, 24]


def test_monthly_windows_from_the_31st_return_to_the_31st():
    grid = schedule("1mo", "2024-01-31").windows
    days = {1: "2024-02-29", 2: "2024-03-31", 3: "2024-04-30", 11: "2024-12-31", 13: "2025-02-28"}
    assert [grid.start(i) for i in days] == [at(f"{day}T00:00Z") for day in days.values()]


def test_yearly_windows_from_a_leap_day_return_to_it():
    grid = schedule("1y", "2024-02-29", "Europe/Paris").windows
    assert [grid.start(1), grid.start(4)] == [at("2025-02-28T00:00+01:00"), at("2028-02-29T00:00+01:00")]


def test_an_instant_on_a_decimal_boundary_opens_its_window():
    grid = schedule("0.1s", "2024-01-01").windows
    instants = np.array([at(f"2024-01-01T00:00:00.{tenth}Z") for tenth in range(10)])
    assert grid.indices(instants).tolist() == list(range(10))
    assert grid.indices(instants - 1).tolist() == list(range(-1, 9))


@given(
    st.sampled_from(["90m", "1d", "1w", "1mo", "3mo", "1y"]),
    st.sampled_from(["2011-01-31", "2011-03-13T02:30", "2011-11-06T06:30Z", "2011-12-28"]),
    st.sampled_from(["UTC", "America/New_York", "Pacific/Apia", "Australia/Lord_Howe"]),
    st.integers(-5, 60),
)
def test_every_instant_is_in_exactly_one_window(window, start, timezone, near):
    grid = schedule(window, start, timezone).windows
    instants = [grid.start(near + i) + nudge for i in range(3) for nudge in (-1, 0, 1, HOUR)]
    for instant, index in zip(instants, grid.indices(np.array(instants)).tolist(), strict=True):
        assert grid.start(index) <= instant < grid.start(index + 1)
        assert grid.index(instant) == index


def test_a_window_is_charged_to_the_period_in_which_it_starts():
    weekly = schedule("1w", "2024-01-01", period="1mo", renew=True)
    mondays = {0: 5, 1: 4, 2: 4, 3: 5}
    assert {month: len(weekly.in_period(month)) for month in mondays} == mondays
    assert [weekly.period_of(window) for window in (4, 5)] == [0, 1]


def test_a_budget_that_does_not_renew_ends_with_the_last_window_that_starts_in_it():
    assert schedule("1w", "2024-01-01", period="1mo").stop == 5
    assert schedule("1h", "2024-03-10", "America/New_York", period="1d").stop == 23
