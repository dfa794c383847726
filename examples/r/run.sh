#!/bin/sh
# Runs an R script that forks workers. It needs no grant.
set -eu
cd "$(dirname "$0")"

cloister run -- Rscript bootstrap.R
