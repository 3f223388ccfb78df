"""A metric's `steps`: the rows that a user must have, in order."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, PlainValidator

from stream_dp.spec import fields
from stream_dp.spec.expressions.tree import Node
from stream_dp.spec.fields import Table
from stream_dp.spec.metric.decides import QUESTION, SHAPE, Decides

MAX_FUNNEL_STEPS = 20
# Of each step, only so many of a user's earliest rows in a window count.
MAX_ROWS_A_STEP = 1000


def _steps(value: object) -> tuple[Node, ...]:
    if not isinstance(value, list | tuple) or not 2 <= len(value) <= MAX_FUNNEL_STEPS:
        raise ValueError(
            f"must list 2 to {MAX_FUNNEL_STEPS} conditions, such as [\"event = 'view'\", \"event = 'buy'\"]"
        )
    return tuple(map(fields.condition, value))


class Funnel(Table):
    # In the code, `steps` are those of a rolling window.
    funnel: Annotated[Annotated[tuple[Node, ...], PlainValidator(_steps)] | None, QUESTION] = Field(None, alias="steps")
    within: Annotated[fields.Length | None, SHAPE | Decides.MEANING] = None
