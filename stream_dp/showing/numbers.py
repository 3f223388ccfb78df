"""Numbers with as many digits as their margin leaves meaningful."""

from __future__ import annotations

import math
from collections.abc import Sequence


def decimals(margin: float) -> int:
    return min(max(1 - math.floor(math.log10(margin)), 0), 9) if margin > 0 else 3


def all_rounded(values: Sequence[float], margin: float) -> list[str]:
    form = f",.{decimals(margin)}f"
    return [f"{value:{form}}" if -1e15 < value < 1e15 else f"{value:.4g}" for value in values]


def rounded(value: float, margin: float) -> str:
    return all_rounded([value], margin)[0]
