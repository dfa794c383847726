# Builds four of the benchmark's programs, and prints their checksums.

# So that gcc's own files are on the same disk on every system.
export TMPDIR = $(CURDIR)

all: micro.built scale.built semaphores.built stream.built
	cksum $^

%.o: %.c
	gcc -O2 -c $< -o $@

%.built: %.o
	gcc -pthread $< -o $@
