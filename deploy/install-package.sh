#!/bin/sh
# Installs one program from the system's package manager, and says so. It is named as on Debian.
set -eu
package=$1
exec >&2
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
has() { command -v "$1" >/dev/null; }
elsewhere() { if [ "$package" = redis-server ]; then echo "$1"; else echo "$package"; fi; }
run() { echo "$package is missing, so: $*"; "$@"; }

if has apt-get; then
    run $sudo apt-get update -qq
    run $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package"
elif has brew; then
    run brew install "$(elsewhere redis)"
elif has dnf; then
    run $sudo dnf install -y "$(elsewhere valkey)"
elif has pacman; then
    run $sudo pacman -S --noconfirm "$(elsewhere valkey)"
elif has apk; then
    run $sudo apk add "$(elsewhere redis)"
else
    echo "$package is missing, and no known package manager is here. Install it, then try again."
    exit 1
fi
