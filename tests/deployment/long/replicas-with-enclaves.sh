# shellcheck shell=bash disable=SC2016,SC2034 # The enclave's shell expands them, and the prelude reads $key_port.
# A thousand enclaves on the model get a secret from two replicas, of which one is killed. Their PostgreSQL takes only TLS.
export CLOISTER_PLATFORM=sgx-model

bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
as_user=()
cloister keyserver init database > /dev/null 2>&1
echo 'hostssl all all 127.0.0.1/32 trust' > database/hosts
if [ "$(id -u)" = 0 ]; then
    as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    chown -R 65534 database
fi
"${as_user[@]}" "$bin/initdb" --no-sync -A trust -U test database/data > /dev/null
database_port=$(free_port)
start_database() {
    "${as_user[@]}" "$bin/postgres" -D database/data -k '' -p "$database_port" -c ssl=on -c hba_file="$PWD/database/hosts" \
        -c ssl_cert_file=../tls.pem -c ssl_key_file=../tls.key 2>> database.log &
    database=$!
    eventually "$bin/pg_isready" -q -h 127.0.0.1 -p "$database_port"
}
start_database
export CLOISTER_DATABASE="postgresql://test@127.0.0.1:$database_port/postgres?sslmode=require"

key_port=$(free_port) server=
start_key_server --database-ca database/tls.pem
fails 125 'certificate' cloister keyserver serve keys --database-ca keys/tls.pem
doomed=$server asking=(--key-server-ca keys/tls.pem --key-server "$CLOISTER_KEY_SERVER") key_port=$(free_port)
start_key_server --database-ca database/tls.pem
asking+=(--key-server "$CLOISTER_KEY_SERVER")

keys=('[key-server]' "identity = '$(cat identity)'" 'variables = { TOKEN = "token" }')
sign_shell reader "${keys[@]}" 'application = "reader"'
sign_shell writer "${keys[@]}" 'application = "writer"' '[[volume]]' 'file = "data.vol"' 'folder = "/data"' 'secret = "data"'
for name in reader writer; do
    cloister attest policy $name.signed --allow-model > policy.toml
    cloister keyserver policy $name policy.toml 2> /dev/null
    printf marmalade | cloister keyserver secret $name token
done
cloister keyserver volume writer data

# One more enclave syncs a line for each release, all the way through.
mkfifo feed && : > got
cloister run --manifest writer.signed "${asking[@]}" -- 'while read line; do echo $line >> /data/file; /usr/bin/sync /data/file; done' < feed &
writer=$!
seq 1000 | xargs -P 2 -I '{}' cloister run --manifest reader.signed "${asking[@]}" -- 'echo {} $TOKEN' | tee got > feed &
until [ "$(wc -l < got)" -ge 400 ]; do sleep 0.1; done
kill -KILL "$doomed"
ends 0 $! 2> /dev/null
ends 0 "$writer"
same "$(sort -n got)" "$(seq -f '%g marmalade' 1000)"

# The database crashes too. The survivor says so, and then goes on with all that it had acknowledged.
health() { curl -s -o /dev/null -w '%{http_code}' --cacert keys/tls.pem "$CLOISTER_KEY_SERVER/healthz"; }
kill -QUIT "$database" && wait "$database"
same "$(health)" 503
start_database
same "$(health)" 200
cloister run --manifest writer.signed "${asking[@]}" -- '/usr/bin/cat /data/file' | cmp - got
[ "$(cloister keyserver audit | grep -c '"application":"reader","event":"release"')" -ge 1000 ]
kill -QUIT "$database" && wait "$database"
