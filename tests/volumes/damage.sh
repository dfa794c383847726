# shellcheck shell=bash
# Damage costs only the file that it is in, and an old volume is told by its root.
mkdir tree && noise 4000000 > tree/large && echo small > tree/small && ln tree/large tree/alias
cp vol empty && cp root first-root
volume put tree > root
cp vol whole

# Most of what follows the log is the large file.
flip vol 6500000
fails 1 'damage touches 2 of 4' volume check
same "$(grep ^damaged said)" $'damaged /tree/alias\ndamaged /tree/large'
fails 125 'cannot copy /tree/large: a block is damaged' volume get /tree copy
same "$(ls copy) $(cat copy/small)" 'small small'
cloister key new --volume other 2> /dev/null
fails 125 'a block is damaged' volume rekey --new-key-file other
same "$(ls vol*)" vol
volume rm /tree/large > /dev/null && volume rm /tree/alias > /dev/null
fails 0 'no damage' volume check

cp whole vol && flip vol 100
fails 1 'no file is touched' volume check
volume rekey --new-key-file key > /dev/null
fails 0 'no damage' volume check

cp whole vol && same "$(volume ls --expect-root "$(cat root)")" tree
cp empty vol && same "$(volume ls)" ''
fails 125 "its root is $(cut -d ' ' -f 2 first-root), which is not the one expected" volume ls --expect-root "$(cat root)"
