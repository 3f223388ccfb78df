"""The record that the guarantee rests on: what was defined, what was charged and what was published.

The `registry` pins a spec and reserves its shares. Whoever holds a stream's `lease` uses the `accountant` to charge
and publish a release in one script, which also moves the metric's `journal` on. Every call goes through `Ledger`,
which first proves that the data has been neither wiped nor rolled back.
"""
