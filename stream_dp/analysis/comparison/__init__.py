"""Each key of a release against a control, as for an A/B test. It is worked out from the release alone, and is free.

A release's own intervals cover its noise: they are about these very users. A comparison is about the users who might
have been in each group, so its intervals cover sampling too. That needs one independent value from each user.

`groups` finds those values' noisy sums in a release, `pulling` what automatic bounds may have taken from them, and
`limits` has the statistics. `compare` pairs keys with their control, and `table` turns the result into Arrow.
"""
