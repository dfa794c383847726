# shellcheck shell=bash
# Every later version must show the same of a layer of version 1. The sample was made over this tree, by
#   cd /srv; echo new >> edited; ln edited link; rm deleted; mv moved arrived; rm arrived/gone; rm -r opaque; mkdir opaque
mkdir -p tree/{moved,opaque} && for name in edited deleted kept moved/{file,gone} opaque/file; do echo old > "tree/$name"; done
printf 'cloister-volume-key-1:%s\n' "$(printf '07%.0s' {1..32})" > sevens
xz -dc "${CLOISTER%/*}/sample.xz" > sample
script='cd /srv; find * -printf "%p %i\n" | sort; cat link'
same "$(cloister run --layer sample --key-file sevens --ro tree:/srv sh -c "$script")" "arrived 8456046264569482279
arrived/file 7461584705654173450
edited 4775110768131395868
kept 4809955647941352489
link 4775110768131395868
opaque 8
old
new"
