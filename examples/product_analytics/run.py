"""Makes the events, if they are not there yet, and releases every metric. Further arguments go to `stream-dp run`."""

import os
import sys
from pathlib import Path

import pyarrow.parquet as pq
from events import generate

HERE = Path(__file__).parent
USERS = 80_000

if __name__ == "__main__":
    file = HERE / "data" / "events.parquet"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        pq.write_table(generate(USERS), unfinished := file.with_suffix(".part"))
        unfinished.rename(file)
    arguments = ["run", str(HERE / "analytics.toml"), str(file), "--from", "2025-03-03", "--to", "2025-04-07"]
    # A ledger of the example's own, so that it leaves yours alone.
    arguments += ["--state", str(HERE / "data" / "state"), *sys.argv[1:]]
    os.execv(sys.executable, [sys.executable, "-m", "stream_dp", *arguments])
