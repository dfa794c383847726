#!/bin/sh
# Runs in the guest, unprotected. Starts each server on a port of its own, and at the end of its input says what Linux
# has of each process: its name, and the stack pointer and program counter that it saved.
#
#   servers.sh REDIS MEMCACHED NGINX APACHE UNPROTECTED
set -eu
mkdir -p /srv /var/lib/nginx /var/log/nginx
seq 20000 > /srv/page
cat > /etc/nginx.conf <<END
daemon off; user nobody nogroup; worker_processes 2; pid /tmp/nginx.pid; error_log stderr;
events {}
http { access_log off; server { listen $3; root /srv; } }
END
cat > /etc/apache.conf <<END
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
Listen 0.0.0.0:$4
ServerName guest
User nobody
Group nogroup
PidFile /tmp/apache.pid
ErrorLog /tmp/apache.log
DocumentRoot /srv
END
redis-server --port "$1" --protected-mode no --dir /tmp --loglevel warning >&2 &
memcached -p "$2" -u nobody -t 2 &
nginx -c /etc/nginx.conf &
apache2 -d /tmp -f /etc/apache.conf -DFOREGROUND &
httpd -f -p "$5" -h /srv &
cat > /dev/null

for process in /proc/[0-9]*; do
    echo "$(cat "$process/comm") $(awk '{ print $(NF - 1), $NF }' "$process/syscall")"
done 2> /dev/null
awk '/^cpu[0-9]/ { print $1, ($2 > 0 ? "ran programs" : "idled") }' /proc/stat
