#!/bin/sh
# nginx with two workers, serving the files in DATA. SIGHUP makes it read nginx.conf again.
set -eu
cd "$(dirname "$0")"
: "${PORT:=8080}" "${DATA:=www}"

# nginx.conf cannot read a variable, so it includes the port from a file in the private /tmp.
exec cloister run --ro "$DATA:/www" --tmpfs /var/lib/nginx --listen "$PORT" -- \
    sh -c "echo 'listen $PORT;' > /tmp/listen.conf && exec /usr/sbin/nginx -p . -c nginx.conf"
