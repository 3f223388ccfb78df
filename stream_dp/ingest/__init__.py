"""Bytes and tables to batches of events. How a row is read depends on no other row.

`sources` cuts files, bodies and tables into pieces. Each of the `formats` finds a piece's cells, and `fields` reads
them as users, times, keys and numbers, giving `Columns`. `events` then makes tables that hold each event once for
all its metrics, with a `report` of what became of every row.

`wanted` says what a spec needs read, and `expressions` derives the fields that the input does not hold.
"""
