#!/bin/sh
# Apache on the host, with its workers' mutex in the semaphore enclave. MUTEX is posixsem or sysvsem.
set -eu
cd "$(dirname "$0")"
export PORT="${PORT:-8080}" MUTEX="${MUTEX:-posixsem}" HERE="$PWD"

exec cloister sem run --platform sgx-model -- /usr/sbin/apache2 -D FOREGROUND -f "$HERE/apache.conf"
