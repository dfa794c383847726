# Follows the prelude of tests/volumes. `cloister` is on PATH, so that $! is its own process id.
unset -f cloister
export CLOISTER_MODEL_SECRET=$PWD/machine CLOISTER_CACHE=$PWD/cache
trap 'jobs -p | xargs -r kill -KILL 2> /dev/null || true' EXIT

free_port() { perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1")->sockport'; }

# json FILE EXPRESSION: prints a Python expression of the file's value, `it`.
json() { /usr/bin/python3 -c 'import json, sys; it = json.load(open(sys.argv[1])); print(eval(sys.argv[2]))' "$@"; }

# ends STATUS JOB: waits for a job, which must end with that status.
ends() {
    local status=0
    wait "$2" || status=$?
    same "$status" "$1"
}

# start_key_server [OPTION...]: serves the folder `keys`, which it makes if need be. $server is the job.
start_key_server() {
    [ -d keys ] || cloister keyserver init keys > identity 2> /dev/null
    : "${key_port:=$(free_port)}"
    rm -f server.log
    cloister keyserver serve keys --listen "127.0.0.1:$key_port" "$@" 2> server.log 3>&- 4<&- &
    # shellcheck disable=SC2034 # It is for the scripts.
    server=$!
    eventually grep -q listening server.log
    export CLOISTER_KEY_SERVER=https://127.0.0.1:$key_port CLOISTER_KEY_SERVER_CA=keys/tls.pem CLOISTER_TOKEN_FILE=keys/admin.token
}

# with_libraries PROGRAM...: lists the programs and what they load.
with_libraries() { { printf '%s\n' "$@"; ldd "$@" | grep -o '/[^ :]* (' | tr -d ' ('; } | sort -u; }

# sign_shell NAME [LINE...]: signs NAME.signed, which runs its arguments in a shell with a few tools. The lines follow the top's keys.
sign_shell() {
    [ -e publisher ] || cloister key new --signing publisher 2> /dev/null
    {
        echo 'version = 1'
        echo 'program = "/usr/bin/dash"'
        echo 'arguments = ["-c"]'
        echo 'more-arguments = true'
        echo 'code.programs = ["/"]'
        echo "files.trusted = [$(with_libraries /usr/bin/{dash,cat,sync,stat} | sed 's/.*/"&",/')]"
        printf '%s\n' "${@:2}"
    } > "$1.toml"
    cloister sign "$1.toml" --key publisher -o "$1.signed" 2> /dev/null
}

# add_programs FOLDER PROGRAM...: copies the programs and their libraries into a file tree.
add_programs() { mkdir -p "$1" && with_libraries "${@:2}" | xargs cp --parents --dereference -t "$1"; }

# make_image LAYOUT CONFIG FOLDER...: writes an OCI layout with a layer for each folder.
make_image() {
    local layout=$1 layers='' unpacked='' folder
    mkdir -p "$layout/blobs/sha256"
    blob() {
        local digest
        digest=$(sha256sum < blob | cut -c-64)
        printf '{"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s}' "$1" "$digest" "$(stat -c %s blob)"
        mv blob "$layout/blobs/sha256/$digest"
    }
    for folder in "${@:3}"; do
        tar --numeric-owner -C "$folder" -cf layer.tar .
        unpacked+=,\"sha256:$(sha256sum < layer.tar | cut -c-64)\"
        gzip -1 < layer.tar > blob
        layers+=,$(blob layer.v1.tar+gzip)
    done
    echo "{\"os\":\"linux\",\"architecture\":\"amd64\",\"config\":$2,\"rootfs\":{\"type\":\"layers\",\"diff_ids\":[${unpacked#,}]}}" > blob
    echo "{\"schemaVersion\":2,\"config\":$(blob config.v1+json),\"layers\":[${layers#,}]}" > manifest
    mv manifest blob
    echo "{\"schemaVersion\":2,\"manifests\":[$(blob manifest.v1+json)]}" > "$layout/index.json"
    echo '{"imageLayoutVersion":"1.0.0"}' > "$layout/oci-layout"
}

# tutorial PAGE: prints the commands of a page of the manual, with ports that are free.
tutorial() {
    # shellcheck disable=SC2016 # They are Markdown's backquotes.
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$PROJECT/docs/$1" | sed "s/8443/$(free_port)/g; s/\b\(5433\|8444\)\b/$(free_port)/g"
}
