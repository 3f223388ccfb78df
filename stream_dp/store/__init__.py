"""Everything that outlives a process. All of it is in Redis, under the names in `keys`.

The `ledger` holds definitions, charges and releases for good. The `log` holds a served stream's events until their
windows are released. `redis` is the connection to both, and `location` chooses which server that is.
"""
