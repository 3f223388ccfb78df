"""Moves events to shards, and their totals to the ledger.

`run` feeds shards from files, and `serve` from a durable log. Both hand each window to `release`, which prices it,
collects its totals, adds noise and commits. `cluster` places shards in Ray actors or in threads.
"""
