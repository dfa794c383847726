# shellcheck shell=bash
# Each mistake gets status 125 and says what is wrong. No program starts, and the volume stays as it was.
cloister key new --volume other 2> /dev/null
cloister volume create second --key-file other > /dev/null
cp vol before && cp root root-before && echo text > file
refused() { fails 125 "$1" cloister run "${@:2}" echo started && ! grep -q started said; }
one=(--volume vol:/data --key-file key)
two=("${one[@]}" --volume second:/second)

refused 'cannot open vol: wrong key; check --key-file' --volume vol:/data --key-file other --root-file root
refused 'cannot open vol: wrong key' --ro-volume vol:/data --key-fd 7 7< other
refused 'cannot open second: wrong key' "${two[@]}"
refused 'cannot open second: wrong key' --layer second --key-file key
cp vol newer && for at in 16 65552; do printf '\7' | dd of=newer bs=1 seek=$at conv=notrunc status=none; done
refused 'cannot open newer: its format is version 7, and this Cloister reads' --volume newer:/data --key-file key
refused 'cannot open file: it is not a volume' --volume file:/data --key-file key
refused 'not a regular file' --ro-volume .:/data --key-file key
refused 'volume create' --volume missing:/data --key-file key

refused 'vol has no key; add --key-file' --volume vol:/data
refused 'second has no key' --volume vol:/data --volume second:/second --key-file key:/data
refused 'not a volume key' --volume vol:/data --key-file file
# The first free number, which Cloister may since have used itself.
refused 'descriptor 3: Bad file descriptor' --volume vol:/data --key-fd 3 3<&-
refused 'a descriptor is a number' --volume vol:/data --key-fd key
refused 'given twice' "${one[@]}" --key-file other
refused 'names /date, and no volume is there' "${one[@]}" --key-file other:/date
refused 'names /, and no volume is there' "${one[@]}" --key-file other:/
refused 'there is none' --key-file key
refused 'there is none' --expect-root "$(cat root)"

refused 'as in data.vol:/data' --volume vol --key-file key
refused 'as in data.vol:/data' --volume vol:data --key-file key
refused 'only the layer' --volume vol:/ --key-file key
refused 'named as a volume twice' "${one[@]}" --ro-volume ./vol:/again
refused 'cannot put vol at /data: something else' "${one[@]}" --volume second:/data
refused 'cannot put vol at /data: something else' "${one[@]}" --tmpfs /data
refused 'cannot put vol at /data: a host folder' "${one[@]}" --ro .:/data
refused 'a file is where a folder must be' --volume vol:/etc/passwd --key-file key

refused '64 hexadecimal digits' "${one[@]}" --expect-root 12ab
refused 'does not say which volume' "${two[@]}" --expect-root "$(cat root)"
refused 'root-file of two volumes' "${two[@]}" --root-file root:/data --root-file ./root:/second
for precious in key vol file; do refused 'something other than a root' "${one[@]}" --root-file $precious; done
refused 'cannot write a root to missing/root' "${one[@]}" --root-file missing/root
fails 125 "the root is $(cut -d ' ' -f 2 root)" cloister run --ro-volume vol:/data --key-file key --root-file /dev/full true
cmp vol before
cmp root root-before
