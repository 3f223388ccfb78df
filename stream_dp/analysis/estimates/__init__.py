"""The best guess at the true values behind a metric's releases. It reads nothing but releases, so it costs nothing.

The noise's variance is known, so the noisy series itself shows how much the true one moves. From the bottom up:

- `bank` follows one level for each series with several Kalman filters, and `tracker` weighs banks that assume no
  pattern, a `season`, or a factor shared by all keys.
- `parts` applies a tracker to one noisy part: a count, a histogram, or a sum over a count. `changes` flags surprises,
  and `small_counts` draws faint counts toward zero where most are empty. `funnels` adds up a funnel's steps.
- `level` follows the keys of a release, or of one of its totals, and `reconcile` makes the levels add up.
- `writing` gives the result the shape of a release, and `estimator` takes a stream's releases one by one.

Nothing is random, and how far back the history reaches is fixed by the calendar (`cadence`). So every process gives
the same answer, and none has to read all the releases there have ever been.
"""
