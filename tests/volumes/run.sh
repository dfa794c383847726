# shellcheck shell=bash disable=SC2016 # The program's shell expands what is quoted.
# What a program writes is in the volume and nowhere else, and each volume can have its own key and root.
mkdir -p tree/folder && noise 300000 > tree/folder/large && ln tree/folder/large tree/hard && ln -s hard tree/soft
run --root-file root sh -c 'cp -a tree /data && echo plain-as-day > /data/secret-name'
fails 1 0 grep -c 'plain-as-day\|secret-name' vol
volume get /tree copy --expect-root "$(cat root)"
same "$(describe copy)" "$(describe tree)"
same "$(run --workdir /data cat secret-name)" plain-as-day

# However the program ends, the volume is closed with all that it wrote.
for ending in 'exit 3:3' 'kill -KILL $$:137'; do
    fails "${ending#*:}" written run --root-file root sh -c "echo '$ending' > /data/last; echo written; ${ending%:*}"
    same "$(volume get /last - --expect-root "$(cat root)")" "$ending"
done
hold --volume vol:/data --key-file key --root-file root
echo 'exec 5> /data/last; echo open >&5; echo written' >&3 && read -r _ <&4
kill -TERM $!
wait $! || same $? 143
same "$(volume get /last - --expect-root "$(cat root)")" open
same "$(run --root-file /dev/stdout echo first)" "first"$'\n'"$(volume check 2> /dev/null)"

# An old copy is told only by its root.
cp vol old && run --root-file root touch /data/newer && cp vol new && cp old vol
run test ! -e /data/newer
fails 125 'is not the one expected' run --expect-root "$(cat root)" true
cp new vol && run --expect-root "$(cat root)" test -e /data/newer

# Readers share a volume, and change no byte of it.
cp vol before && hold --ro-volume vol:/data --key-file key
fails 1 'Read-only file system' cloister run --ro-volume vol:/data --key-file key --root-file seen touch /data/file
exec 3>&- && wait $!
cmp vol before
same "$(cat seen)" "$(volume check 2> /dev/null)"

# Several volumes, one inside another, with one key for most of them.
cloister key new --volume 'other kéy' 2> /dev/null
cloister volume create 'my vôl' --key-file 'other kéy' > inner-root
cloister volume create third --key-file key > /dev/null
cloister run --volume 'my vôl:/data/inner' --volume vol:/data --volume third:/tmp --tmpfs /data/scratch \
    --key-fd 7 --key-file 'other kéy:/data/inner/' --expect-root "$(cat inner-root):/data/inner" \
    --root-file inner-root:/data/inner --root-file root:/data \
    sh -c 'touch /data/inner/a /data/scratch/b /tmp/c' 7< <(cat key)
same "$(cloister volume ls 'my vôl' --key-file 'other kéy' --expect-root "$(cat inner-root)")" a
same "$(cloister volume ls third --key-file key)" c
same "$(volume ls --expect-root "$(cat root)")" $'last\nnewer\nsecret-name\ntree'

# The key can come first on standard input, and a volume can stand in the current folder.
same "$(echo rest | cat key - | cloister run --volume "vol:$PWD/here" --key-fd 0 cat - here/last)" $'rest\nopen'
test ! -e here
