"""How a metric spends its share of the budget, and how much one user may count."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import model_validator

from stream_dp.privacy.accounting.cost import Noise
from stream_dp.spec import fields
from stream_dp.spec.fields import FieldError, Table
from stream_dp.spec.metric.decides import NOISE, NOTHING_STORED, Decides


class WayOfSpending(Table):
    bounds: Annotated[Annotated[str, fields.one_of(("auto",))] | None, NOISE] = None
    max_keys: Annotated[int, fields.whole(1_000_000), NOISE] = 1
    max_events: Annotated[int, fields.whole(1_000_000), NOISE] = 1
    max_windows: Annotated[Annotated[int, fields.whole(1_000_000)] | None, NOISE] = None
    cumulative: Annotated[bool, NOISE | Decides.MEANING] = False
    share: Annotated[Annotated[float, fields.between(1e-9, 1)] | None, NOTHING_STORED] = None
    margin: Annotated[Annotated[float, fields.between(1e-100, 1e100)] | None, NOTHING_STORED] = None
    epsilon: Annotated[fields.Epsilon | None, NOISE] = None
    delta: Annotated[fields.Delta | None, NOISE] = None
    noise: Annotated[Noise, fields.one_of(("gaussian", "laplace")), NOISE] = "gaussian"

    @property
    def mode(self) -> Literal["allowance", "cumulative", "auto"] | None:
        """How users are bounded across windows, if they are. The first two are charged their whole share up front."""
        if self.bounds:
            return "auto"
        return "cumulative" if self.cumulative else "allowance" if self.max_windows else None

    @property
    def mode_field(self) -> str:
        """The field of the spec that sets `mode`."""
        return "bounds" if self.bounds else "cumulative" if self.cumulative else "max_windows"

    @property
    def range_may_be_far_too_wide(self) -> bool:
        """If so, noise follows the values and not their range, so values must be summed with far more digits."""
        return self.bounds is not None

    @property
    def least_cap(self) -> int:
        """Discovery keeps at least this many of a user's keys. Automatic bounds do not ask how many a user has."""
        return 1024 if self.bounds else 0

    @model_validator(mode="after")
    def _a_fixed_cost_is_complete(self) -> Self:
        if self.delta is not None and self.epsilon is None:
            raise FieldError("epsilon", "is missing; a fixed cost needs epsilon beside delta")
        if self.epsilon is not None and self.noise == "gaussian" and not self.delta:
            raise FieldError("delta", "must be above 0 for a fixed cost with Gaussian noise; add delta = 1e-9")
        if self.noise == "laplace" and self.delta:
            raise FieldError("delta", "has no use with Laplace noise, which is pure; remove it")
        return self

    @model_validator(mode="after")
    def _a_mode_has_what_it_needs(self) -> Self:
        if self.mode is None:
            return self
        name = self.mode_field
        if self.bounds:
            self._check_automatic()
        if self.cumulative and self.max_windows:
            raise FieldError("max_windows", "has no use with cumulative, whose bounds cover the period; remove it")
        if self.noise != "gaussian":
            raise FieldError(name, "needs Gaussian noise, and a budget with delta above 0")
        if self.epsilon is not None:
            raise FieldError("epsilon", f"cannot stand beside {name}, which is charged its whole share; use share")
        if self.cumulative and self.max_events**2 * self.max_keys > 2**40:
            raise FieldError("max_events", "times the root of max_keys can be at most 1,048,576 here; lower one")
        return self

    def _check_automatic(self) -> None:
        if self.cumulative:
            raise FieldError("bounds", "cannot be automatic for running totals; remove it, and set max_events")
        if self.max_windows or self.max_events > 1:
            name = "max_windows" if self.max_windows else "max_events"
            raise FieldError(name, 'has no use with bounds = "auto", which replaces it; remove one of them')
        if self.epsilon is not None:
            raise FieldError(
                "epsilon", 'cannot stand beside bounds = "auto", where unused budget rolls over; use share'
            )
