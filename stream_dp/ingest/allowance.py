"""The limits on what one request body may expand to."""

from __future__ import annotations

from collections import Counter
from typing import Literal

from stream_dp.errors import InputError, InputTooLargeError

# A malformed row costs microseconds, where a good row costs a fraction of one, and may be as short as two bytes.
MAX_MALFORMED = 50_000


class BodyAllowance:
    """How many bytes a request body may come to, at each stage of its expansion, and how many bad rows."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._spent: Counter[str] = Counter()

    def spend(self, stage: Literal["sent", "unpacked", "footer", "pages", "cells"], size: int) -> None:
        self._spent[stage] += size
        if self._spent[stage] > self.limit:
            raise InputTooLargeError(
                f"the request body is over {self.limit:,} bytes once decompressed: send it in smaller parts"
            )

    def malformed(self, cause: str, count: int = 1) -> None:
        self._spent["malformed"] += count
        if self._spent["malformed"] > MAX_MALFORMED:
            raise InputError(
                f"more than {MAX_MALFORMED:,} rows of one request are malformed, so none of its rows was taken: "
                f"check the format. One of them {cause}"
            )
