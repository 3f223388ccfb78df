"""`serve` without its HTTP.

In every process the `intake` judges a request by its time of arrival (`deadlines`) and appends it to the log. In
the process that holds the lease, shards follow the log, the `sealer` marks the end of each window in it, and the
`coordinator` releases sealed windows in order. Streams share their actors (`shard_pool`) and one `watch` on Redis, and
sleep while they have nothing to do. `presence` keeps `run` off the windows that are open, and the `heartbeat` records
outages. `service` starts and stops them all.
"""
