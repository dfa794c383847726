# shellcheck shell=bash
# A damaged block gives EIO, and costs nothing but its file.
noise 4000000 > large
run sh -c 'cp large /data && echo small > /data/small'

# Most of what follows the log is the large file.
flip vol 6500000
fails 2 'Input/output error' run cmp large /data/large
fails 135 mapped run python3 -c '
import mmap
file = open("/data/large", "r+b")
pages = mmap.mmap(file.fileno(), 0)
print("mapped", flush=True)
pages[::4096]'
same "$(run cat /data/small)" small
fails 1 'damaged /large' volume check
same "$(volume get /small -)" small
run cp large /data/large
fails 0 'no damage' volume check
