"""Shards, the coordinator that closes their windows, and the two ways to feed them: files and the log."""
