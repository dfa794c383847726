#!/bin/sh
# Builds a Go program, then runs it. Only the build may write here, and neither reaches the host's network.
set -eu
cd "$(dirname "$0")"

export GOCACHE="$PWD/.cache"
cloister run --rw . --env GOCACHE -- go build shout.go
cloister run -- ./shout
