"""`bounds = "auto"`: what a user does not use of a window's charge rolls over, and the noise follows the users.

Every charge goes into a `credit.Purse`. Most of it is credited to every user, seen or not. The rest pays for noisy
`looks` at the users: profiles, which are histograms of how much they send, and checks of how far they are scaled down.
The shards scale each user to the credit that they have left, and debit them exactly what they added (`debits`). So no
user's spend passes what was charged, whatever the noise was.

The guarantee rests on those three modules, `contributions`, `users` and `spending`. The package `steering` decides what
to look at and which noise to use. It is given nothing but the looks, so a fault there costs accuracy and never privacy.
"""
