"""Which rows a metric reads."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from stream_dp.spec import fields
from stream_dp.spec.fields import Table
from stream_dp.spec.metric.decides import QUESTION


class Rows(Table):
    # A `where` that is an expression is in `Spec.conditions`, and this is then empty.
    where: Annotated[fields.TextsByField, QUESTION] = Field(default_factory=dict)
    each: Annotated[fields.FieldName | None, QUESTION] = None
