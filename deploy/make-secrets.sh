#!/bin/sh
# Writes a random value for each secret that does not exist yet.
set -eu
folder=${1:-$(dirname "$0")/secrets}
# The folder keeps other users out. The files must be readable by the containers' own users.
mkdir -p "$folder"
chmod 700 "$folder"
for name in redis_password ray_token ingest_tokens read_tokens admin_tokens; do
    [ -s "$folder/$name" ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > "$folder/$name"
    chmod 644 "$folder/$name"
done
echo "The secrets are in $folder."
