"""What users' entries take in a shard's memory, and in a snapshot before it is compressed.

python -m benchmarks.memory.entries [--users 10000000]

Users enter in 100 windows, through one of three channels. Memory is the growth of this process's resident pages.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path

import numpy as np

from stream_dp.privacy.bounding.sightings import Sightings
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.entries.state import Entries, Moment
from stream_dp.spec.metric import Metric
from stream_dp.spec.times import DAY
from stream_dp.store.ledger.journal_records import pack

_WINDOWS = 100
_METRIC = Metric.model_validate({"window": "1d", "stats": ["users"], "entry": {}})
_CHANNELS = Texts.of(bytes(16), ["ads", "search", "direct"])


def _resident() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _enter(entries: Entries, window: int, count: int) -> None:
    users = np.random.default_rng(window).integers(-(2**63), 2**63, size=count)
    times, everyone = np.full(count, window * DAY), np.ones(count, np.bool_)
    seen = Sightings(users, times, times, everyone, everyone, users % len(_CHANNELS), _CHANNELS)
    entries.take_in(Moment(window, (window - 1) * DAY, window * DAY, (window + 1) * DAY), [seen])
    list(entries.take_records(snapshot=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=10_000_000)
    each = parser.parse_args().users // _WINDOWS
    # One window's working memory, and the kernels, are no part of the entries.
    _enter(Entries(_METRIC), 0, each)
    entries, before = Entries(_METRIC), _resident()
    print("| users | resident bytes a user |\n|---|---|")
    for window in range(1, _WINDOWS + 1):
        _enter(entries, window, each)
        if window % 20 == 0:
            print(f"| {window * each:,} | {(_resident() - before) / (window * each):.1f} |", flush=True)
    stored = sum(len(pack(record)) for record in entries.take_records(snapshot=True))
    print(f"\nA snapshot takes {stored / (_WINDOWS * each):.1f} bytes a user.")


if __name__ == "__main__":
    main()
