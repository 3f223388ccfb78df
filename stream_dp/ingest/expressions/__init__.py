"""Runs the steps of a spec's expressions on whole columns.

Every operation gives each row a result that depends on that row alone, and none can fail. `values` says how each type
is held, and has the operations that all types share; `texts`, `numbers` and `times` have the rest. `evaluation` runs
them, and is the only place where a row is rejected.
"""
