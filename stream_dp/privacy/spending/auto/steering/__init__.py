"""Chooses what to look at, what to centre values on, and each block's noise. It sees only what has been paid for.

`advisor` has the order of things in a window. `funds` says what a look may cost, `survey` draws a profile until it can
be trusted, and `profile` reads it. `knowledge` keeps what profiles and releases have shown. `choice` sets the noise.
"""
