"""Takes a period's plain events through the real debits and running totals, without shards or a ledger."""

import json
from fractions import Fraction

import msgspec
import numpy as np
from scipy.linalg import toeplitz

from stream_dp.analysis.release_fields import published_fields
from stream_dp.privacy.bounding.kernels.cells import EVENTS
from stream_dp.privacy.bounding.open_windows import layouts_of
from stream_dp.privacy.bounding.window_state import Snapshot, WindowState
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.state import DEBITS, NOISE
from tests.privacy.driving import batch_of, mechanism_of

# What one user sends in window t of n, as (key, value), with keys below 40 and values to be clamped to ±1.
ADVERSARIES = {
    "all in the first window": lambda t, n: [(key, 9) for key in range(40)] * 3 * (t == 0),
    "all in the last window": lambda t, n: [(0, -9)] * 50 * (t == n - 1),
    "one key in every window": lambda t, n: [(0, 9)] * 7,
    "spread evenly": lambda t, n: [(key, -9) for key in range(40)],
    "one event a window": lambda t, n: [(t % 3, 9)],
    "alternating signs": lambda t, n: [(0, 9 * (-1) ** t)] * 2,
    "signs that cancel in a window": lambda t, n: [(0, 9), (0, -9), (1, 0.3)],
    "new keys in every window": lambda t, n: [((3 * t + i) % 40, 9) for i in range(3)],
    "ever more, on two keys in turn": lambda t, n: [(t % 2, 9)] * min(3**t, 300),
    "at random": lambda t, n: [
        (int(key), value - 1.5) for key, value in np.random.default_rng(t).uniform(0, (6, 3), (t % 5, 2))
    ],
}


def window_state(spec, batches, times=1):
    """`times` repeats every event, for counts that are too large to send."""
    layout = layouts_of(spec)["m"]
    state = WindowState(layout)
    for events in filter(None, batches):
        state.add(batch_of(spec, events))
    cells = state.snapshot().cells.copy()
    cells[:, EVENTS:] *= times
    return WindowState(layout, Snapshot(cells, state.snapshot().texts))


def window_totals(spec, debits, batches, times=1):
    return window_state(spec, batches, times).totals(debits.bound)


def period_totals(spec, windows, times=1):
    debits = debits_for(spec.metrics["m"])
    return [window_totals(spec, debits, [events], times) for events in windows]


def debits_for(metric):
    return spending_for(metric).new_state(DEBITS, 1)


def running_releases(spec, windows, sampler):
    running, noiser = spending_for(spec.metrics["m"]).new_state(NOISE, len(windows)), Noiser(spec, "m", sampler)
    mechanism = mechanism_of(spec, len(windows))
    releases = (noiser.add_noise(totals, mechanism, running) for totals in period_totals(spec, windows))
    return [json.loads(msgspec.json.encode(published_fields(release))) for release in releases]


def exact_column(factorisation):
    """The first column of C, from its definition."""
    bands = list(zip(factorisation.shifts, factorisation.weights, strict=True))
    return [Fraction(1)] + [
        sum(Fraction(weight, 2**24) * (1 - Fraction(1, 2**shift)) ** t for shift, weight in bands)
        for t in range(factorisation.windows - 1)
    ]


def dense_decoder(factorisation):
    """The matrix that takes each window's draw to each running total."""
    column = np.array(exact_column(factorisation), float)
    return np.cumsum(np.linalg.inv(np.tril(toeplitz(column))), axis=0)
