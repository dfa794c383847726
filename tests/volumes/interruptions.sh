# shellcheck shell=bash
# Second writers, killed writers and full disks.
echo old > file && volume put file > root

mkfifo feed
"$CLOISTER" volume put vol --key-file key - /file < feed &
exec 3> feed
# The pipe holds far less than this, so the writer has the lock and has written some of it.
noise 5000000 >&3
fails 125 'in use by another process' volume put file
fails 125 'in use by another process' volume ls
kill -KILL $! && ! wait $! 2> /dev/null
exec 3>&-
same "$(volume get /file -)" old
volume put file /again > root

# A limit on the size of files stands in for a full disk.
limited() { (trap '' XFSZ && ulimit -f 15500 && "$@"); }
noise 3000000 > medium && noise 20000000 > large
limited volume put medium > root
fails 125 'the disk is full' limited volume put large /file
same "$(volume get /file -)" old
limited volume put medium /second > root
fails 125 'the disk is full' limited volume put medium /third
limited volume rm /medium > root
limited volume put medium /third > root
volume get /third - | cmp - medium
fails 0 'no damage' volume check

# A rekey that fails or is killed leaves the old key working.
volume put large > root
cloister key new --volume new 2> /dev/null
fails 125 'the disk is full' limited volume rekey --new-key-file new
same "$(ls vol*)" vol
killed_midway() { (ulimit -c 0 -f 15500 && "$@"); }
fails 153 '' eval 'echo; killed_midway volume rekey --new-key-file new'
same "$(ls vol*)" $'vol\nvol.cloister-rekey'
same "$(volume check 2> /dev/null)" "$(cat root)"

listing=$(volume ls -lR) && chmod 640 vol && ln -s vol link
cloister volume rekey link --key-fd 3 --new-key-fd 3 3< <(cat key new) > root
fails 125 'wrong key' volume ls
mv new key
same "$(volume ls -lR --expect-root "$(cat root)")" "$listing"
same "$(ls vol*) $(stat -c %a vol)" 'vol 640'
volume get /large - | cmp - large
