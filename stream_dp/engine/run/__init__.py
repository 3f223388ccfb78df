"""`run`: releases past windows from files or tables.

A `Job` checks the range against the ledger, has its shards read all of the input, and checks what became of the
rows. Only then does it take the lease and release the windows, so bad input spends nothing.
"""
