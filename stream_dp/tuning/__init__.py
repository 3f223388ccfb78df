"""Chooses a metric's bounds from a sample. All of it is exact, none of it is private, and none reaches a release.

`sample` lays the events out once, `scoring` gives the error of one choice of bounds under the real bounding code
and the planned noise, and `search` walks from the spec's bounds to the best of the `choices`.
"""
