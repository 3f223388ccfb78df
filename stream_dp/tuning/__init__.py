"""Chooses a metric's bounds from a sample. All of it is exact, none of it is private, and none reaches a release."""
