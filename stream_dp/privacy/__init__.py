"""The trusted core: everything that turns events into a noisy release of known cost. It does no I/O.

`schedule` says which window an event is in, and which period pays for it. `accounting` turns a part of a budget
into a noise scale. `bounding` limits what one user adds to a window's exact totals. `noise` makes a release of
those totals, and nothing else can. `spending` has one object for each way of spreading a metric's share over a
period, which ties the other three together.
"""
