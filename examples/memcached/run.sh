#!/bin/sh
# memcached, with no access to any of the host's data.
set -eu
: "${PORT:=11211}"

exec cloister run --user nobody --listen "$PORT" -- \
    memcached --port "$PORT" --conn-limit 12000
