"""A TOML file to a frozen, checked `Spec`.

`load` reads it, `model` and `metric` hold its tables and their rules, and `fields` has the types that they share.
`pins` is the part of a spec that the ledger remembers, and that may not change afterwards.
"""
