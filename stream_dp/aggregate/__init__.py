"""Windows, bounding, statistics and building a release. No I/O."""
