"""Everything that is kept in Redis: the ledger, the event log and checkpoints."""
