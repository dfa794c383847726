#!/bin/sh
# PostgreSQL, with its data in the encrypted volume DATA. It asks for no password: psql -h 127.0.0.1 -U postgres
# Whoever has KEY can read the data, so in earnest keep it on another disk.
set -eu
cd "$(dirname "$0")"
: "${PORT:=5432}" "${DATA:=data.vol}" "${KEY:=data.key}"
bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

[ -e "$KEY" ] || [ -e "$DATA" ] || cloister key new --volume "$KEY"
[ -e "$DATA" ] || cloister volume create "$DATA" --key-file "$KEY"

# PostgreSQL refuses to be root, and must own its folder. Owners in a volume are the application's own affair.
set -- --volume "$DATA:/data" --key-file "$KEY"
cloister run "$@" --user 0 -- chown postgres: /data
# shellcheck disable=SC2016 # The inner shell expands $0.
cloister run "$@" --user postgres -- sh -c '[ -e /data/db ] ||
    { rm -rf /data/new && "$0/initdb" --auth trust /data/new && mv /data/new /data/db; }' "$bin"

# The volume's lock keeps a second server out.
exec cloister run "$@" --user postgres --listen "$PORT" -- "$bin/postgres" -D /data/db -p "$PORT" -k /tmp
