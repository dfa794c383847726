# shellcheck shell=bash
# Each mistake gets status 125 and says what is wrong, and the volume stays as it was.
echo text > file && mkdir folder && cp file folder
volume put folder > root
cp vol before

cloister key new --volume other 2> /dev/null
for action in ls check 'put file' 'get /' 'rm folder' 'mount folder' 'rekey --new-key-file key'; do
    read -ra words <<< "$action"
    fails 125 'cannot open vol: wrong key; check --key-file' cloister volume "${words[0]}" vol --key-file other "${words[@]:1}"
done
fails 125 'already exists' cloister key new --volume key
fails 125 'already exists' volume create
fails 125 '--key-file' cloister volume ls vol
fails 125 'cannot create missing/vol' cloister volume create missing/vol --key-file key

# Keys.
with_key() { cloister volume ls vol --key-file "$1"; }
fails 125 'cannot read the key missing: No such file' with_key missing
for wrong in file vol /dev/null /dev/zero; do fails 125 'not a volume key' with_key $wrong; done
head -c 60 key > short && fails 125 'cut short' with_key short
same "$(grep -c "$(cut -c 30-50 key)" said)" 0
sed s/key-1/key-2/ key > newer && fails 125 'newer than version 1' with_key newer
{ printf '\xef\xbb\xbf'; sed 's/$/\r/' key; } > windows && same "$(with_key windows)" folder
tr -d '\n' < key > bare && same "$(with_key bare)" folder
same "$(cloister volume ls vol --key-fd 7 7< key)" folder
fails 125 'descriptor 99: Bad file descriptor' cloister volume ls vol --key-fd 99

# Volumes.
open() { cloister volume check "$1" --key-file key; }
mkfifo pipe && touch nothing
for wrong in file nothing key folder pipe; do fails 125 'not a volume' open $wrong; done
cp vol newer && for at in 16 65552; do printf '\7' | dd of=newer bs=1 seek=$at conv=notrunc status=none; done
fails 125 'its format is version 7, and this Cloister reads only up to version 2' open newer
head -c 100000 vol > short && fails 1 'damaged /' open short

# Paths.
fails 125 'cannot put missing: No such file' volume put missing
fails 125 'not a file or a folder' volume put pipe
fails 125 'give the file a name' volume put - /folder
fails 125 'Not a directory' volume put folder /folder/file
fails 125 '/missing: No such file' volume get /missing
fails 125 "\`get\` replaces none" volume get /folder/file key
fails 125 'only a regular file' volume get /folder -
fails 125 'add --recursive' volume rm /folder
fails 125 'ends in a name' volume rm -r /
fails 125 'not a folder' volume mount file
fails 125 '64 hexadecimal digits' volume ls --expect-root 12ab
cmp vol before

# Neither a volume nor its key is put into it, and the key can share standard input with the data.
mkdir inner && cloister volume create inner/vol --key-file key > /dev/null
cp key inner && fails 0 'the volume itself' cloister volume put inner/vol --key-file inner/key inner
grep -q "the volume's key" said
same "$(cloister volume ls inner/vol --key-file key /inner)" ''
cat key file | cloister volume put vol --key-fd 0 - /piped > root
same "$(volume get /piped -)" text
