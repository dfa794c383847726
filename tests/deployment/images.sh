# shellcheck shell=bash disable=SC2016 # The image's shell expands them.
# `run --image` and `init --image`.

add_programs base /usr/bin/{dash,cat,id}
mkdir -p base/{etc,srv/old,var/data} top/srv/old
ln -s /usr/bin/dash base/usr/bin/sh
echo 'web:x:1234:99::/srv:/usr/bin/sh' > base/etc/passwd
echo secret | tee base/srv/{gone,old/stale} > base/srv/kept
touch top/srv/.wh.gone top/srv/old/{.wh..wh..opq,fresh}
printf '%s\n' '#!/usr/bin/sh' 'echo "$(id -u):$(id -g) $HOME $PWD $GPG_KEY $LANG" * old/* "[$*]"; : > /var/data/x' > top/srv/start
chmod +x top/srv/start
make_image 'my image' '{"Entrypoint":["start"],"Cmd":["a b"],"User":"web","WorkingDir":"/srv","StopSignal":"SIGINT",
    "Env":["PATH=/usr/bin:/srv","GPG_KEY=public","LANG"],"Volumes":{"/var/data":{}}}' base top
expected='1234:99 /srv /srv public  kept old start old/fresh'

export LANG=C.UTF-8
same "$(cloister run --image 'my image' 2> said)" "$expected [a b]"
grep -q 'volume /var/data is in memory' said
same "$(cloister run --image 'my image' --tmpfs /var/data --env GPG_KEY=mine -- c)" "${expected/public/mine} [c]"
same "$(cloister run --image 'my image' --tmpfs /var/data --user 7:8 --entrypoint id -- -u)" 7
fails 125 'past the limit' env CLOISTER_CACHE=fresh cloister run --image 'my image' --image-limit 1M
fails 125 'give an OCI layout' cloister run --image base

# As another tool writes it: an archive, with a tag and another compression.
skopeo copy --quiet --dest-compress-format zstd 'oci:my image' oci-archive:image.tar:v1
same "$(cloister run --image image.tar:v1 2> /dev/null)" "$expected [a b]"

# From the image to a signed application, in which every file is trusted.
cloister init -o app.toml --image image.tar > /dev/null 2>&1
grep -q 'stop-signal = "SIGINT"' app.toml
cloister key new --signing publisher 2> /dev/null
cloister sign app.toml --key publisher -o app.signed 2> /dev/null
for platform in direct "${CLOISTER_PLATFORM:-sgx-model}"; do
    same "$(cloister run --platform "$platform" --manifest app.signed --signer publisher.pub)" "$expected [a b]"
done
echo 'echo changed' >> app.image/rootfs/srv/start
fails 126 'refused the trusted file /srv/start' cloister run --manifest app.signed

# The crate's own tests have the other bad images.
ln -s ../../../decoy top/srv/out
make_image bad '{"Cmd":["/usr/bin/id"]}' base top
fails 125 "leaves the image's root" cloister init -o bad.toml --image bad
same "$(find . -maxdepth 1 -name 'bad.*' -o -name '.unpacking*')" ''
