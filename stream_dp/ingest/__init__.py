"""Bytes and tables to batches of events. How a row is read depends on no other row.

1. `sources` opens files, bodies and tables, and one of the `formats` cuts each into `pieces`.
2. A piece gives `raw_rows`: the cells of the fields that are `wanted`, as they were written. `send` stops here.
3. `rows` reads those cells as users, times, keys and numbers, with `fields` and `expressions`, and gives `columns`.
4. `events` makes tables that hold each event once for all its metrics, with a `report` of what became of every row.
"""
