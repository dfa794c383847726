#!/bin/sh
# Runs a Node.js program with worker threads and child processes. It needs no grant.
set -eu
cd "$(dirname "$0")"

cloister run -- node primes.js
