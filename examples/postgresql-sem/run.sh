#!/bin/sh
# PostgreSQL on the host, with its semaphores in the enclave. It asks for no password: psql -h 127.0.0.1 -U postgres
set -eu
cd "$(dirname "$0")"
: "${PORT:=5432}" "${DATA:=data}"
bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

# PostgreSQL refuses to be root, and must own its folder.
mkdir -p "$DATA"
if [ "$(id -u)" = 0 ]; then
    chown postgres: "$DATA"
    HOME=~postgres exec setpriv --reuid postgres --regid postgres --init-groups ./run.sh
fi

[ -e "$DATA/PG_VERSION" ] || cloister sem run --platform sgx-model -- "$bin/initdb" --auth trust --username postgres "$DATA"
exec cloister sem run --platform sgx-model -- "$bin/postgres" -D "$DATA" -p "$PORT" -k ''
