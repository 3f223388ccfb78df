"""`--memory`. The `limit` is divided among a machine's shards, each of which gets a `room`.

Shards add up what their own tables take, and do not watch the process, whose size is slow to fall. What passes its part
of the room goes to a `spill_file`: the `windows` of a `run`, and users' carried state, in `copies`. `serve` refuses
senders instead of spilling windows. Spilling changes where a user's numbers are kept, and never what they are.
"""
