#!/bin/sh
# The image's entry point: `head`, `worker`, or a stream-dp command. STREAM_DP_RAY is the head's HOST:PORT.
set -eu

if [ -n "${STREAM_DP_RAY:-}" ]; then
    # Our address on the network that leads to the head. Ray would find one by way of a public DNS server's.
    address=$(python -c 'import socket, sys
probe = socket.socket(type=socket.SOCK_DGRAM)
probe.connect((sys.argv[1], 6379))
print(probe.getsockname()[0])' "${STREAM_DP_RAY%:*}")
    node="--node-ip-address=$address --num-gpus=0 --resources={\"TPU\":0} --disable-usage-stats"
    # Ray sizes its object store by the machine's memory, and puts it on disk if /dev/shm is smaller than that.
    store=$(python -c 'import shutil; print(shutil.disk_usage("/dev/shm").free * 4 // 5)' 2>/dev/null || echo 0)
    # Ray takes no less than 75 MiB.
    if [ "$store" -ge 78643200 ]; then node="$node --object-store-memory=$store"; fi
    case $1 in
    head) exec ray start --head --port=6379 --include-dashboard=false --num-cpus=0 $node --block ;;
    worker) exec ray start --address="$STREAM_DP_RAY" $node --block ;;
    # A program can join Ray only from a machine that is one of its nodes. This one takes no shards.
    *) ray start --address="$STREAM_DP_RAY" --num-cpus=0 $node >&2 ;;
    esac
fi

# Another way to give STREAM_DP_REDIS and STREAM_DP_REDIS_PASSWORD_FILE, for this command alone.
if [ -n "${REDIS_PASSWORD_FILE:-}" ]; then
    STREAM_DP_REDIS="redis://:$(cat "$REDIS_PASSWORD_FILE")@$REDIS_ADDRESS"
    export STREAM_DP_REDIS
fi
exec stream-dp "$@"
