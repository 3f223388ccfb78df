"""What a metric with `entry` remembers of each user, for as long as the metric lasts.

Windows are taken in one after another, each before it is bounded. A user's row changes only by that user's sightings
and the public schedule, and is dropped only once it can no longer matter. So the keys that a user counts under are a
function of their own events, and every sensitivity stands. `state` has the rules, and `table` holds the rows.
"""
