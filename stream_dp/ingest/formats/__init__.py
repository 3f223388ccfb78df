"""One module for each format, listed in `table`, beside what they share: `lines`, `records`, `record_batches`.

A format cuts its input into pieces, and finds the cells of the fields that a spec names. It does not interpret them.
"""
