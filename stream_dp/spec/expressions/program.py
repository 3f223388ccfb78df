"""Expressions as a list of steps on columns. It is plain data, so that workers need no parser."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

Use = Literal["user", "time", "key", "value", "condition"]


class Step(NamedTuple):
    """`args` are the places of earlier steps."""

    op: str
    args: tuple[int, ...] = ()
    constants: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Program:
    """`results` has the place of the step that gives each result. `text_steps` are the places of those with text."""

    steps: tuple[Step, ...] = ()
    results: Mapping[tuple[Use, str], int] = field(default_factory=dict)
    text_steps: frozenset[int] = frozenset()

    @property
    def fields(self) -> list[str]:
        """The fields of the input that it reads."""
        return [step.constants[0] for step in self.steps if step.op == "cell"]

    def steps_for(self, use: Use, name: str) -> list[int]:
        """The places of the steps that one result needs, in order."""
        needed = {self.results[use, name]} if (use, name) in self.results else set()
        for place in range(max(needed, default=-1), -1, -1):
            if place in needed:
                needed.update(self.steps[place].args)
        return sorted(needed)

    def fields_of(self, use: Use, name: str) -> list[str]:
        return Program(tuple(self.steps[place] for place in self.steps_for(use, name))).fields

    @cached_property
    def lists_in_conditions(self) -> list[tuple[str, int, int, tuple[str, ...]]]:
        """For each test of a text against a list in a `where`: the metric, the test's place, the text's, the list."""
        return [
            (name, place, step.args[0], step.constants[0])
            for use, name in self.results
            for place in (self.steps_for(use, name) if use == "condition" else ())
            if (step := self.steps[place]).op == "one_of"
        ]

    @cached_property
    def copies(self) -> int:
        """About how many bytes the steps can hold for each byte of a row's text."""
        made = (step for step in map(self.steps.__getitem__, self.text_steps) if step.args)
        return sum(len(step.constants[1]) if step.op in ("replace", "substitute") else len(step.args) for step in made)

    @cached_property
    def joined_bytes(self) -> int:
        """The bytes of the constant texts, which may be written out for every row."""
        texts = (step.constants[1] for step in self.steps if step.op == "constant")
        return sum(len(text.encode()) for text in texts if isinstance(text, str))
