"""Benchmarks make throwaway ledgers. The notes of those go to a throwaway folder too, and not to the user's own."""

import os
import tempfile

_STATE_HOME = tempfile.TemporaryDirectory(prefix="stream-dp-benchmark-")
os.environ["XDG_STATE_HOME"] = _STATE_HOME.name
