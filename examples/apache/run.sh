#!/bin/sh
# Apache, serving the files in DATA. MPM is event or prefork.
set -eu
cd "$(dirname "$0")"
: "${PORT:=8080}" "${DATA:=www}" "${MPM:=event}"

exec cloister run --ro "$DATA:/www" --env "PORT=$PORT" --env "MPM=$MPM" --listen "$PORT" -- \
    /usr/sbin/apache2 -D FOREGROUND -f "$PWD/apache.conf"
