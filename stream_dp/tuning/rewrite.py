"""A spec's text with other bounds or shares. Its comments and layout stay."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tomlkit

HEADER = """\
# The bounds below were chosen by `stream-dp tune` from exact data, and can reveal something about it.
# The guarantee holds only if that sample was public, synthetic, or from other users than those to be protected.
"""


def rewritten(text: str, changes: Mapping[str, Mapping[str, Any]], header: str = HEADER) -> str:
    """`changes` has fields by metric. One that is None is removed."""
    document: Any = tomlkit.parse(text.replace(header, "").strip("\n") + "\n")
    for metric, fields in changes.items():
        for name, value in fields.items():
            table = document["metrics"][metric]
            if value is None:
                del table[name]
            else:
                table[name] = plain(value)
    return f"{header}\n{tomlkit.dumps(document)}".lstrip("\n")


def plain(value: Any) -> Any:
    """As a person would write it: [0, 60] for (0.0, 60.0)."""
    if isinstance(value, tuple):
        return [plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
