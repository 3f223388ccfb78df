"""Measures `serve` under a fleet of small senders, and prints each ratio with its target. It needs `wrk`.

python -m benchmarks.fleet [SECTION…]
"""

import argparse

from benchmarks.fleet.idle import idle
from benchmarks.fleet.neighbours import neighbours
from benchmarks.fleet.small import receipts, small
from benchmarks.speed.workload import WORK

SECTIONS = {section.__name__: section for section in (small, receipts, neighbours, idle)}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"no section {unknown.pop()}")
WORK.mkdir(exist_ok=True)
for chosen in arguments.sections or SECTIONS:
    SECTIONS[chosen]()
