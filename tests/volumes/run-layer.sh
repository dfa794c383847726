# shellcheck shell=bash
# The layer keeps a program's changes to what is read-only, and the host's files stay as they are.
mkdir tree && echo old > tree/changed && echo gone > tree/removed
before=$(describe tree)
cloister volume create second --key-file key > /dev/null
layered() { cloister run --layer vol --key-file key "$@"; }
fails 2 'Read-only file system' cloister run sh -c 'echo new >> tree/changed'
layered --volume second:/data --root-file root:/ \
    sh -c 'echo new >> tree/changed && rm tree/removed && mkdir made && touch /data/apart /tmp/lost'
same "$(describe tree)" "$before"
same "$(layered --expect-root "$(cat root)" sh -c 'ls tree made; cat tree/changed key; test ! -e /tmp/lost')" \
    $'made:\n\ntree:\nchanged\nold\nnew'
same "$(cloister volume ls second --key-file key)" apart

cloister init -o app.toml --layer vol --key-file key cat tree/changed > /dev/null 2>&1
same "$(cloister run --manifest app.toml --key-file key)" $'old\nnew'
cloister volume create third --key-file key > /dev/null
same "$(cloister run --manifest app.toml --layer third --key-file key)" old
