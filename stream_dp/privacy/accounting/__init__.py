"""What noise costs. Nothing here knows about events, specs or windows.

A budget is 10¹² whole units (`cost`). A composition rule converts units to a noise parameter and back (`rules`,
`curves`). A `Mechanism` holds a cost together with the noise that it pays for.
"""
