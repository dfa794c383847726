#!/bin/bash
# A parallel build with gcc, whose output then runs.
set -euo pipefail

for i in 1 2 3 4 5 6; do echo "int part$i(void) { return $i; }" >"part$i.c"; done
cat >main.c <<'END'
#include <stdio.h>
int part1(void), part2(void), part3(void), part4(void), part5(void), part6(void);
int main(void) { return printf("%d\n", part1() + part2() + part3() + part4() + part5() + part6()) < 0; }
END
cat >Makefile <<'END'
CC = gcc
CFLAGS = -O2 -fPIC
PARTS = $(patsubst %.c,%.o,$(sort $(wildcard part*.c)))
all: ; $(MAKE) dynamic static
libparts.so: $(PARTS) ; $(CC) -shared -o $@ $^
libparts.a: $(PARTS) ; ar rcs $@ $^
dynamic: main.o libparts.so ; $(CC) -o $@ main.o -L. -lparts '-Wl,-rpath,$$ORIGIN'
static: main.o libparts.a ; $(CC) -static -o $@ $^
END

make -s -j4
test "$(./dynamic) $(./static)" = "21 21"
make -q dynamic static
sha256sum dynamic static

# Only what depends on a changed file is built again, and the new code is what runs.
touch -d 2001-01-01 ./*
echo 'int part6(void) { return 106; }' >part6.c
make -s -j4
test "$(find . -name '*.o' -newermt 2002-01-01)" = ./part6.o
test "$(./dynamic) $(./static)" = "121 121"

touch -d 2001-01-01 ./*
echo 'not C' >part1.c
make -s -j4 2>errors || echo "a broken build gives $?"
grep -q 'part1.c:1:1: error' errors
echo "done"
