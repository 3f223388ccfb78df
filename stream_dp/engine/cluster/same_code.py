"""Keeps a shard from running on a Ray node that has another version of stream-dp.

Such a shard could bound users or write state by other rules than the coordinator prices. The version number does not
change with every commit, so the source files are compared. This module travels to the node with the request, since an
older stream-dp lacks it: it may import only what every version has.
"""

from __future__ import annotations

import hashlib
import pickle
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stream_dp import errors


def installed_code() -> str:
    """A digest of the package's source on this machine."""
    root, digest = Path(errors.__file__).parent, hashlib.sha256()
    for path in sorted([*root.rglob("[!.]*.py"), *root.rglob("[!.]*.lua")]):
        digest.update(f"{path.relative_to(root).as_posix()}\0{path.read_text('utf-8')}\0".encode())
    return digest.hexdigest()[:12]


def build_if_same(expected: str, pickled_build: bytes) -> Any:
    """Runs on the node. The builder stays pickled until then, since other code might not be able to load it."""
    if (found := installed_code()) != expected:
        raise errors.ServiceError(
            f"the Ray node {socket.gethostname()} has another version of stream-dp (source {found}) than this process "
            f"(source {expected}). Install the same on every node, and restart the nodes and this process"
        )
    build: Callable[[], Any] = pickle.loads(pickled_build)
    return build()
