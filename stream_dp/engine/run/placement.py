"""Whether a `run` starts Ray. That takes seconds, and threads do as well unless parsing holds Python's lock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stream_dp.engine.cluster.actors import LOCAL_RAY, NO_RAY, Cluster
from stream_dp.engine.cluster.runtime import is_running
from stream_dp.ingest.streams import File

# Formats whose rows may become Python objects, which only one thread can make at a time.
_PARSED_IN_PYTHON = {".json", ".jsonl", ".ndjson", ".msgpack", ".mpk"}
# A compressed file of these is taken to hold this many times its size.
_EXPANSION = 8
# Ray starts and stops in about the time that one thread takes to parse this much.
_BYTES_OF_START_UP = 400 * 2**20


def cluster_for(asked: Cluster, paths: Sequence[File]) -> Cluster:
    """What was asked for, or the Ray that the calling program has started, or else whichever is faster."""
    if asked.ray is not None or is_running():
        return asked
    spared = sum(map(_bytes_parsed_in_python, paths)) * (1 - 1 / asked.size)
    return replace(asked, ray=LOCAL_RAY if spared > _BYTES_OF_START_UP else NO_RAY)


def _bytes_parsed_in_python(path: File) -> int:
    suffixes = Path(path.name.lower()).suffixes[-2:]
    if _PARSED_IN_PYTHON.isdisjoint(suffixes) or not path.is_file():
        return 0
    return path.stat().st_size * (1 if suffixes[-1] in _PARSED_IN_PYTHON else _EXPANSION)
