"""`bounds = "auto"`: each window is charged as usual, and what a user does not use of it rolls over.

Every charge is split between two public counters (`credit`). Most is credited to every user, seen or not, and the
rest is saved for profiles: noisy histograms of how active users are. In each window, `steering` takes the charge,
draws a profile if one is due, and sets the noise. The shards then scale each user to the credit that they have
left, and debit them exactly what they added (`debits`). So no user's spend passes what was charged, whatever the
noise was.

`advisor` and `profile` choose that noise. They see only what has been paid for, so a fault in them costs accuracy
and never privacy.
"""
