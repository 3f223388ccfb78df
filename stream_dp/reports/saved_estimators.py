"""Estimators that outlast their process, so that a nightly `run` need not learn a year of releases again.

They are made from releases alone. A file saves time and never changes an answer: one that is missing, damaged, from
other code or from other releases is passed over.
"""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from stream_dp.analysis.estimates.estimator import Estimator
from stream_dp.store.ledger.releases import ReleaseStore, summary_of

_OWN_PACKAGE = "stream_dp.analysis.estimates."
# What an estimator holds beside the classes of its own package.
_OTHER_NAMES = {
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "stream_dp.privacy.bounding.parts": {"Kind"},
    "stream_dp.privacy.noise.noisy": {"Caveat", "Noisy", "NoisyParts"},
}


class _EstimatorUnpickler(pickle.Unpickler):
    """It builds the parts of an estimator and nothing else, so a file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if name in _OTHER_NAMES.get(module, ()):
            return super().find_class(module, name)
        if module.startswith(_OWN_PACKAGE):
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of an estimator")


class SavedEstimators:
    """One stream's, in a file for each metric. `origin` names the ledger, and the version of the source."""

    def __init__(self, folder: Path, store: ReleaseStore, origin: str) -> None:
        self._folder, self._store = folder, store
        self._version = f"{origin} {np.__version__}".encode()

    def load(self, metric: str, history: Mapping[int, int]) -> tuple[Estimator, list[int]] | None:
        """An estimator, and the windows that it has been given. `history` has the sequence numbers of windows."""
        try:
            heading, _, body = self._path(metric).read_bytes().partition(b"\n")
        except OSError:
            return None
        newest, _, seal = heading.partition(b" ")
        if not (newest.isdigit() and int(newest) in history.values()):
            return None
        if seal != self._seal(self._store.get(int(newest)), body):
            return None
        with suppress(pickle.UnpicklingError):
            estimator, windows = _EstimatorUnpickler(io.BytesIO(body)).load()
            return estimator, windows
        return None

    def save(self, metric: str, estimator: Estimator, history: Mapping[int, int]) -> None:
        """`history` has the windows that the estimator has been given."""
        newest = max(history.values())
        document = self._store.get(newest)
        # A release's noise tells this ledger from a copy that went another way before that release.
        if summary_of(document).status != "published":
            return
        body = pickle.dumps((estimator, sorted(history)), protocol=5)
        # A file that is only partly written fails its seal.
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path(metric).write_bytes(b"%d %s\n%s" % (newest, self._seal(document, body), body))

    def _path(self, metric: str) -> Path:
        return self._folder / f"{metric}.estimator"

    def _seal(self, newest_release: bytes, body: bytes) -> bytes:
        digests = (hashlib.sha256(each).digest() for each in (self._version, newest_release, body))
        return hashlib.sha256(b"".join(digests)).hexdigest().encode()
