#!/bin/sh
# Runs a NumPy program with each of multiprocessing's start methods. It needs no grant.
set -eu
cd "$(dirname "$0")"

for method in fork spawn forkserver; do
    cloister run -- python3 squares.py "$method"
done
