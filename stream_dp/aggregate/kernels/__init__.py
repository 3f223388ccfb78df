"""The compiled loops. Everything that touches single events or cells is here, and nothing else is."""
