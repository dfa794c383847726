#!/bin/sh
# Makes a PostgreSQL database in FOLDER, and prints pgbench's transactions per second. Every commit is durable.
#
# Usage: pgbench.sh BINARIES FOLDER SECONDS
set -eu
bin=$1 data=$2/postgresql seconds=$3

# PostgreSQL refuses to be root.
if [ "$(id -u)" = 0 ]; then
    chown 65534:65534 "$2"
    exec setpriv --reuid 65534 --regid 65534 --clear-groups sh -s "$@" < "$0"
fi

cd /
PGHOST=$(mktemp -d)
export PGHOST PGUSER=postgres
trap '"$bin/pg_ctl" -D "$data" -m immediate stop >&2; rm -r "$PGHOST"' EXIT
{
    "$bin/initdb" --no-sync --auth trust --username postgres "$data"
    "$bin/pg_ctl" -D "$data" -l "$PGHOST/log" -o "-k $PGHOST -h ''" --wait start
    "$bin/pgbench" --initialize --quiet --scale 10
    "$bin/psql" -c checkpoint
} >&2 < /dev/null
sync -f "$data"
"$bin/pgbench" --client 4 --time "$seconds" < /dev/null | sed -n 's/^tps = \([0-9.]*\).*/\1/p'
