"""Pauses between tries, while something that we depend on is away or busy."""

from __future__ import annotations

import logging
import random
import time

from stream_dp.errors import UnavailableError

log = logging.getLogger(__name__)

# What has never answered is more likely a wrong address than a restart.
FIRST_CONTACT_SECONDS = 15.0


class Backoff:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._tries = 0

    def wait(self, error: UnavailableError) -> None:
        """Sleep before another try, or raise the error if time is up."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise error
        if self._tries == 0:
            log.warning("%s; trying again for up to %.0f s", error, left)
        pause = max(error.retry_after, min(0.1 * 2**self._tries, 3)) * random.uniform(1, 1.3)
        self._tries = min(self._tries + 1, 10)
        time.sleep(min(pause, left))
