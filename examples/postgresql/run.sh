#!/bin/sh
# PostgreSQL, with its data in DATA. It asks for no password: psql -h 127.0.0.1 -U postgres
set -eu
cd "$(dirname "$0")"
: "${PORT:=5432}" "${DATA:=data}"
bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

# PostgreSQL refuses to be root, and must own its folder. An ordinary user's files already appear to be --user's.
mkdir -p "$DATA"
[ "$(id -u)" != 0 ] || chown postgres: "$DATA"

[ -e "$DATA/PG_VERSION" ] || cloister run --user postgres --rw "$DATA:/data" -- "$bin/initdb" --auth trust /data
exec cloister run --user postgres --rw "$DATA:/data" --listen "$PORT" -- "$bin/postgres" -D /data -p "$PORT" -k /tmp
