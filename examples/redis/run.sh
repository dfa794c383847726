#!/bin/sh
# Redis, with its snapshots in DATA.
set -eu
cd "$(dirname "$0")"
: "${PORT:=6379}" "${DATA:=data}"

mkdir -p "$DATA"
exec cloister run --rw "$DATA:/data" --listen "$PORT" -- redis-server --port "$PORT" --dir /data
