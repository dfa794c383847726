# shellcheck shell=bash disable=SC2016,SC2154 # The enclave's shell expands them, and the prelude sets $server.
# Secrets and volumes' keys from a key server, on the model.
export CLOISTER_PLATFORM=sgx-model

start_key_server --lease 600
keys=('[key-server]' "identity = '$(cat identity)'" 'application = "app"' 'files = ["licence"]' 'variables = { TOKEN = "token" }')
keys+=('[[volume]]' 'file = "data.vol"' 'folder = "/data"' 'secret = "data"')
sign_shell app 'environment.pass = ["TOKEN"]' "${keys[@]}"
sign_shell other "${keys[@]}"
asking=(--key-server "$CLOISTER_KEY_SERVER" --key-server-ca keys/tls.pem)
app() { cloister run --manifest app.signed "${asking[@]}" -- "$@"; }

fails 125 'add --key-server URL' cloister run --manifest app.signed -- true
fails 125 'takes an enclave' cloister run --manifest app.signed "${asking[@]}" --platform direct -- true
fails 125 'comes from the key server' cloister run --manifest app.signed "${asking[@]}" --key-file key -- true
fails 125 'app has no policy' app true
cloister attest policy app.signed --allow-model > policy.toml
fails 0 'whoever can reach the server' cloister keyserver policy app policy.toml
printf marmalade | cloister keyserver secret app token
printf 'a\0b\r\n' > licence
cloister keyserver secret app licence licence
fails 125 'app has no volume data' app true
cloister keyserver volume app data

# The first run makes the volume. The host's value of a variable gives way.
same "$(TOKEN=forged app 'echo $TOKEN > /data/file; echo $TOKEN; /usr/bin/stat -c %a /dev/secrets/licence')" $'marmalade\n600'
app '/usr/bin/cat /dev/secrets/licence' | cmp - licence
fails 125 'its measurement is' cloister run --manifest other.signed "${asking[@]}" -- true

# The secret passes through no system call of the host's side, as one from the host's variables does.
seen() { strace -f -s 99999 -e trace=read,write,recvfrom,sendto,preadv2,pwritev2,pwrite64 -o trace "$@" && grep -c marmalade trace; }
same "$(seen cloister run --manifest app.signed "${asking[@]}" -- '[ ${#TOKEN} = 9 ]')" 0
[ "$(TOKEN=marmalade seen cloister run --manifest app.signed "${asking[@]}" -- true)" -gt 0 ]
same "$(cat keys/store.db* data.vol server.log | grep -ac marmalade)" 0

# An old copy is refused, and so is none, until the administrator takes it.
cp data.vol yesterday.vol
app 'echo today > /data/file'
mv data.vol today.vol
fails 125 'the key server has a root for it' app true
cp yesterday.vol data.vol
fails 125 'the volume was rolled back' app true
cloister keyserver root app data "$(grep -o 'its root is [0-9a-f]*' said | cut -d' ' -f4)"
same "$(app '/usr/bin/cat /data/file')" marmalade

# A second copy is refused while the first runs. The host's lock does not see it, since it has a file of its own.
hold_app() {
    rm -f feed news && mkfifo feed news
    cloister run --manifest app.signed "${asking[@]}" -- 'echo running; exec /usr/bin/dash' < feed > news 2> "$1" &
    held=$!
    exec 3> feed 4< news
    read -r _ <&4
}
save() { echo "echo $1 > /data/file && /usr/bin/sync /data/file && echo saved" >&3 && read -r _ <&4; }
fork_volume() { mv data.vol first.vol && cp first.vol data.vol; }
hold_app first.log
save one
fork_volume
fails 125 'another copy of the application has the volume' app true

# A sync waits for a server that restarts. Once the lease has ended a copy may start, and the first can then commit nothing.
kill "$server" && ends 0 "$server"
echo 'echo two > /data/file && /usr/bin/sync /data/file && echo saved' >&3
start_key_server --lease 0
read -r _ <&4
fails 125 'the volume was rolled back' app true
cp first.vol data.vol
same "$(app '/usr/bin/cat /data/file; echo three > /data/file')" two
if (save lost); then false; fi
ends 125 "$held"
grep -q 'another copy has moved on' first.log

# A kill loses no synced change, and the state before that change is refused.
hold_app second.log
save four
cp data.vol before.vol
save five
kill -KILL "$held" && ends 137 "$held" 2> /dev/null
mv data.vol killed.vol && cp before.vol data.vol
fails 125 'the volume was rolled back' app true
mv killed.vol data.vol
same "$(app '/usr/bin/cat /data/file')" five

cloister keyserver audit > audit.log
for event in release refusal rollback second_copy root_set volume_closed; do grep -q "\"event\":\"$event\"" audit.log; done

# The host's own server, with the same names in it, is not the manifest's.
kill "$server" && ends 0 "$server"
fails 125 'cannot reach' app true
rm -r keys && start_key_server
fails 125 'names another key server' app true
