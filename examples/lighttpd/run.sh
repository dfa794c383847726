#!/bin/sh
# lighttpd, serving the files in DATA.
set -eu
cd "$(dirname "$0")"
: "${PORT:=8080}" "${DATA:=www}"

exec cloister run --ro "$DATA:/www" --env "PORT=$PORT" --listen "$PORT" -- /usr/sbin/lighttpd -D -f lighttpd.conf
