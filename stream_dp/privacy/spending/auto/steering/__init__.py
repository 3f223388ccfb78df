"""Chooses what to look at, what to centre values on, and each block's noise. It sees only what has been paid for.

`advisor` has the order of things in a window. `funds` says what a look may cost, `profile` reads a noisy histogram,
`knowledge` keeps what profiles and releases have shown, and `choice` sets the noise from that.
"""
