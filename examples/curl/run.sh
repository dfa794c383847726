#!/bin/sh
# curl over TLS, able to reach one host and port. Arguments go to curl: HOST=example.org ./run.sh --head
set -eu
: "${HOST:=localhost}" "${PORT:=443}" "${PAGE:=/}"

exec cloister run --connect "$HOST:$PORT" -- curl "$@" "https://$HOST:$PORT$PAGE"
