"""Counts rejected rows by field and cause. The causes quote no input, so there are few and they may be stored."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from stream_dp.ingest.columns import Causes, RowError

_QUOTED = re.compile(r"""(?<!\S)('([^'\\]|\\.)*'|"([^"\\]|\\.)*")(\.\.\.)?""")
_MISFIT = re.compile(r"has .* the header's \d+ cells")


def without_quotes(message: str) -> str:
    return _QUOTED.sub("…", message)


def _in_general(cause: str) -> str:
    if _MISFIT.fullmatch(cause):
        return "has more or fewer cells than the header"
    return without_quotes(cause).partition(":")[0].removeprefix("… ")


def count_causes(first: Sequence[RowError], rows: int) -> Causes:
    """Of `rows` that one check rejected, only the `first` are explained. The rest get the commonest of those causes."""
    causes = Counter((error.field, _in_general(error.cause)) for error in first)
    if rest := rows - len(first):
        causes[causes.most_common(1)[0][0] if causes else (None, "is malformed")] += rest
    return causes
