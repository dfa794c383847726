# shellcheck shell=bash
# `init` records volumes, and signing fixes them. Whoever runs the result gives only keys and roots.
mkdir models && echo weights > models/file
cloister volume create models.vol --key-file key > /dev/null
cloister volume put models.vol --key-file key models/. > models-root
script='cat /models/file >> /data/log; cat /data/log'
record() { cloister init -o app.toml --key-file key "$@" 2> said; }
record --volume vol:/data sh -c "$script" || grep -q '/models/file' said
record --volume vol:/data/ --ro-volume models.vol:/models sh -c "$script" > /dev/null
grep -q 'added { file = "models.vol", folder = "/models", read-only = true } to volume' said
record --volume models.vol:/data true
grep -q 'models.vol at /data is not added' said
same "$(grep -c '^\[\[volume]]' app.toml) $(grep -c '"key"' app.toml)" '2 0'
sed -i "/^read-only = true/a root = '$(cut -d ' ' -f 2 models-root)'" app.toml

app() { cloister run --manifest app.toml --key-file key "$@"; }
same "$(app)" $'weights\nweights'
cloister volume create third --key-file key > /dev/null
app --volume third:/third --root-file third-root:/third > /dev/null
test -s third-root
fails 125 'something else is there' app --volume third:/data
fails 125 'something else is there' app --ro models:/data

# Signing leaves volumes and their keys out of a trusted folder.
openssl genpkey -quiet -algorithm rsa -pkeyopt rsa_keygen_bits:3072 -out signing && openssl pkey -in signing -pubout > signer
mkdir site && cp key site/key && echo text > site/page && mv vol site
sed -i 's|^trusted = \[|&"site", |; s|"vol"|"site/vol"|' app.toml
fails 0 "site/key\": it is a volume's key" cloister sign app.toml --key signing -o app.signed
grep -q 'site/vol": it is a volume' said
cloister inspect app.signed --json | python3 -c '
import json, sys
report = json.load(sys.stdin)
assert [volume["folder"] for volume in report["manifest"]["volume"]] == ["/data", "/models"]
assert [file["path"].split("/")[-1] for file in report["files"] if "/site/" in file["path"]] == ["page"]'
sed 's|"site", |"key", |' app.toml > exposed.toml
fails 125 "it is a volume's key" cloister sign exposed.toml --key signing -o exposed.signed

signed() { cloister run --manifest app.signed --signer signer "$@"; }
same "$(signed --key-file site/key --root-file root:/data | wc -l)" 4
same "$(signed --key-fd 7 --expect-root "$(cat root):/data" 7< key | wc -l)" 5
fails 125 'has no key' signed
for flag in '--volume third:/third' '--volume third:/data' '--ro-volume third:/third' '--layer third'; do
    read -ra words <<< "$flag"
    fails 125 "${words[0]} cannot be used with app.signed, which is signed" signed --key-file key "${words[@]}"
done

# The root in the manifest fixes the read-only volume, even against one who has the key.
fails 125 'another root' signed --key-file key --expect-root "$(cat root):/models"
cloister volume put models.vol --key-file key signer > /dev/null
fails 125 'is not the one expected' signed --key-file key
