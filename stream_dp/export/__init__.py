"""Copies a stream's releases to other systems. It reads nothing but releases, so it costs no budget.

`exporter` asks a `target` for the last release that it holds, and gives it the later ones in order. `parquet` and
`sql` store the `rows` of a release and that position in one step, so they get each release exactly once. `kafka`
and `webhook` cannot be asked, so their position is noted in a `cursor` file afterwards, and a release may come twice.
`destinations` chooses the target for what the user wrote.
"""
