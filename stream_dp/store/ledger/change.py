"""What a registration will write, gathered so that it can be written at once or not at all."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class Change:
    """`expected` and `fields` are by (key, field). `notices` are for the operator, once the change is made."""

    expected: dict[tuple[str, str], str] = field(default_factory=dict)
    fields: dict[tuple[str, str], str] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def set(self, key: str, stored: Mapping[str, str], name: str, value: str) -> None:
        if stored.get(name, "") != value:
            self.fields[key, name] = value
