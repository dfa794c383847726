#!/bin/sh
# Compiles and runs a Java program. It needs no grant.
set -eu
cd "$(dirname "$0")"

cloister run -- java Words.java
