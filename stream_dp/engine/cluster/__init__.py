"""Where shards live, and how they are called.

A `Shard` owns all the state of some users. An `Actor` holds one in a Ray actor or a thread, and `Shards` asks all
of a stream's at once. `runtime` is the only way that Ray is started, and `same_code` refuses a node of another
version.
"""
