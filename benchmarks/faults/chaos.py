"""Kills, pauses and restarts the processes of a live deployment, and then audits what it published.

python -m benchmarks.faults.chaos [--faults 200] [--seed 1] [--keep FOLDER]
"""

import argparse
import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.chaos import run_chaos
from tests.support.chaos_faults import Deployment


def main(kind: type = Deployment, description: str = __doc__, faults: int = 200) -> int:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--faults", type=int, default=faults)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the services' output and data")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X", level=logging.ERROR)
    logging.getLogger(run_chaos.__module__).setLevel(logging.INFO)

    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        if options.keep:
            options.keep.mkdir(parents=True)
        findings = run_chaos((options.keep or Path(scratch)).resolve(), options.faults, options.seed, kind)

    print(f"{findings.faults.total()} faults in {time.monotonic() - began:.0f} s, seed {options.seed}")
    for fault, count in findings.faults.most_common():
        print(f"  {count:4} {fault}")
    print(f"events: {findings.accepted:,} acknowledged as accepted, {findings.late:,} as late")
    print(f"releases: {findings.releases:,} stored, {findings.seen:,} seen by two subscribers")
    print("files seen in storage:", ", ".join(f"{n:,} of {name}" for name, n in findings.files_by_kind().items()))
    times = findings.recoveries
    print(f"caught up in {len(times)} rounds: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")
    print(f"problems: {len(findings.problems)}", *findings.problems, sep="\n  ")
    return int(bool(findings.problems))


if __name__ == "__main__":
    sys.exit(main())
