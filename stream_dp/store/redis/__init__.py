"""A Redis server: the user's own, one that we manage in a state folder, or a stand-in in memory.

Every change is one script in `lua/`. Each checks before it writes, and is safe to repeat after a lost reply.
"""
