"""Limits what one user adds to a window. Everything here is exact, and as secret as the events.

A `Batch` of events is rounded to whole steps (`lattice`) and added to one cell for each user and key
(`window_state`). When the window closes, each user's cells are scaled down to the sensitivity that `parts` states
and added to the window's `Totals`.

Three things only change which cells a closing window has. `rolling_state` adds them up from several steps,
`projection` says how they merge at each level of `totals`, and `per_user` turns each into a single event.

Where the order of events matters, a window holds `timed_rows` instead. `funnels` makes one cell of each user's, and
`sightings` tells who can enter a metric. `keying` then gives those cells their keys. Each step reads one user alone,
so a large window can be closed in `slices` of its users.
"""
