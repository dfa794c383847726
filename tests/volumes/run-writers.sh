# shellcheck shell=bash
# A second writer is refused, and one that was killed neither blocks the next nor loses what it had synced.
hold --volume vol:/data --key-file key --root-file root
held=$!
echo 'echo synced > /data/file && sync /data/file; (while sleep 0.1; do echo more; done > /data/busy &); echo done' >&3 && read -r _ <&4
mkdir first second
(cd first && fails 125 'cannot open ../vol: it is in use' cloister run --volume ../vol:/data --key-file ../key true) &
writer=$!
(cd second && fails 125 'it is in use' cloister run --ro-volume ../vol:/data --key-file ../key true) &
wait $!
wait $writer

cp root before && kill -KILL "$held"
same "$(run cat /data/file)" synced
cmp root before
fails 0 'no damage' volume check
