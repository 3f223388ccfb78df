"""A served stream's events, from their acknowledgement until their release.

The `log` has an append-only list of entries for each partition of users, in the forms of `envelope`. A shard's state
is its `checkpoints` plus the entries after them. `opening` ties a stream to its logs when `serve` starts.
"""
