#!/bin/sh
# Installs the vendors' clients into this folder. Segment's needs an older dateutil than constraints.txt has.
set -eu
cd "$(dirname "$0")"
npm install --silent --ignore-scripts --no-package-lock --no-audit --no-fund
rm -rf .python
"${PYTHON:-python3}" -m pip install --quiet --target .python posthog==8.20.1 segment-analytics-python==2.4.0
