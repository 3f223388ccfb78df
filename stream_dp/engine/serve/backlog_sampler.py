"""The sampler of a served stream, which draws differently while the stream catches up."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.noise.sampler import ExactSampler, Sampler


class BacklogSampler:
    """Takes even the smallest draws from the compiled sampler while `is_catching_up`, as a long `run` does.

    Calls of OpenDP would be a quarter of a small release's time.
    """

    def __init__(self, usual: Sampler) -> None:
        self._usual = usual
        self._compiled = ExactSampler(opendp_largest=0) if isinstance(usual, ExactSampler) else usual
        self.is_catching_up = False

    def draw(self, noise: Noise, scale: float, size: int) -> NDArray[np.int64]:
        return (self._compiled if self.is_catching_up else self._usual).draw(noise, scale, size)
