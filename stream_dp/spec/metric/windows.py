"""When a metric is released."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import model_validator

from stream_dp.spec import fields
from stream_dp.spec.fields import FieldError, Table
from stream_dp.spec.metric.decides import SCHEDULE
from stream_dp.spec.times import Span, format_instant

# The most steps in a rolling window.
MAX_STEPS = 2000


class Windows(Table):
    window: Annotated[fields.Length, SCHEDULE]
    every: Annotated[fields.Length | None, SCHEDULE] = None
    # In nanoseconds. Without them, the windows begin with the budget and go on for as long as it pays.
    start: Annotated[fields.Instant | None, SCHEDULE] = None
    end: Annotated[fields.Instant | None, SCHEDULE] = None

    @property
    def dates(self) -> str | None:
        """The metric's own start and end in words, if it has either."""
        stated = {"from": self.start, "until": self.end}
        return " ".join(f"{word} {format_instant(at)}" for word, at in stated.items() if at is not None) or None

    @property
    def step(self) -> Span:
        """The time from the end of one window to the end of the next."""
        return self.every or self.window

    @property
    def steps(self) -> int:
        """How many steps a window has, and so in how many windows an event counts."""
        return self.window.typical // self.step.typical

    @model_validator(mode="after")
    def _steps_make_a_window(self) -> Self:
        if self.every is None:
            return self
        if bool(self.every.months) != bool(self.window.months):
            raise FieldError("every", 'cannot divide window, as months differ in length; use days, such as "28d"')
        if self.every.typical >= self.window.typical:
            raise FieldError("every", f"must be shorter than window ({self.window}); shorten it, or remove it")
        if self.window.typical % self.every.typical:
            raise FieldError("every", f"must divide window ({self.window}) evenly; change one of them")
        if self.steps > MAX_STEPS:
            raise FieldError(
                "every", f"gives a window {self.steps:,} steps, and the limit is {MAX_STEPS:,}; lengthen it"
            )
        return self
