#!/bin/sh
# PostgreSQL, with its data in DATA. It asks for no password: psql -h 127.0.0.1 -U postgres
set -eu
cd "$(dirname "$0")"
: "${PORT:=5432}" "${DATA:=data}"
bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

# PostgreSQL refuses to be root, and must own its folder. An ordinary user's files already appear to be --user's.
mkdir -p "$DATA"
[ "$(id -u)" != 0 ] || chown postgres: "$DATA"

# Each application has its own process ids, so PostgreSQL's lock file cannot tell that a second server is running.
exec 9< "$DATA"
flock --nonblock 9 || { echo "Another server is using $DATA." >&2; exit 1; }

[ -e "$DATA/PG_VERSION" ] || cloister run --user postgres --rw "$DATA:/data" -- "$bin/initdb" --auth trust /data
exec cloister run --user postgres --rw "$DATA:/data" --listen "$PORT" -- "$bin/postgres" -D /data -p "$PORT" -k /tmp
