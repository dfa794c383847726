# shellcheck shell=bash
# A run that is killed while it copies files up leaves each whole, and nothing of the unfinished copy.
mkdir tree && noise 1500000 > original
for number in $(seq 60); do ln original "tree/$number"; done
layered=(--layer vol --key-file key --ro tree:/srv)
for first in 1 21 41; do
    hold "${layered[@]}"
    # Another process commits all the while, so that the states in the middle of a copy reach the disk.
    echo "while sync /srv; do :; done & for n in \$(seq $first $((first + 19))); do chmod 600 /srv/\$n; echo; done" >&3
    for _ in 1 2 3 4 5 6; do read -r _ <&4; done
    kill -KILL $! && { wait $! 2> /dev/null || true; }
    eventually cloister run "${layered[@]}" true
done
# shellcheck disable=SC2016
same "$(cloister run "${layered[@]}" sh -c 'for file in /srv/*; do cksum < $file; done | uniq -c | xargs')" "60 $(cksum < original)"
test "$(volume ls /tree/srv | wc -l)" -gt 0
same "$(volume ls /work)" ''
volume check > /dev/null 2>&1
