"""Everything that outlives a process. Redis holds it, or a pointer to it, under the names in `keys`.

The `ledger` holds definitions, charges and releases for good. The `log` holds a served stream's events until their
windows are released. `redis` is the connection to both, and `location` chooses which server that is. What is large
or old goes to files in `storage`, which `upkeep` keeps in order, and `capacity` says how much room is left.
"""
