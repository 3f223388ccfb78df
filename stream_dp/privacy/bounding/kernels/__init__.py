"""The compiled loops over single events and cells. `bounding` is the one that enforces the sensitivities."""
