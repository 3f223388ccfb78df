"""Immutable files beside the ledger, in a folder or on S3, for what is too large or too old to keep in Redis.

A file is written under a name that was never used, and made durable. Only then does a script store a pointer to it,
with its digest, in Redis. So a crash leaves at worst a file that nothing points to, and Redis alone says which files
count. `files` has that contract, `backends` the two places, and `choice` says which place a ledger uses.
"""
