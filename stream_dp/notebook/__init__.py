"""Releases for a notebook: as one table (`table`), and as charts (`plotting`). All of it is free post-processing."""
