#!/usr/bin/env bash
# Usage: scripts/loopback-only.sh COMMAND [ARG...]
# Runs a command on Linux in a network namespace that has loopback alone. Tests and benchmarks start
# Ray this way: left to itself, it listens on every interface and queries cloud metadata addresses.
set -euo pipefail
flags=(--net)
((EUID == 0)) || flags+=(--map-root-user)
exec unshare "${flags[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
