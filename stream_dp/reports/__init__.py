"""Views of what the ledger and the logs hold. Nothing here writes.

Readers see `budgets`, `burn_down` and `rollups`, which follow from specs and releases. `verification` works the
spend out again from the noise that releases state. `operator_status` has exact counts, and is for the operator alone.
"""
