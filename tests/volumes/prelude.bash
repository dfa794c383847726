# Comes before each script, which starts with the key `key` and the empty volume `vol`.
set -eEuo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR

cloister() { "$CLOISTER" "$@"; }

# volume ACTION ARGUMENT...: runs an action on `vol`.
volume() { cloister volume "$1" vol --key-file key "${@:2}"; }

# run [OPTION...] PROGRAM [ARGUMENT...]: runs a program with `vol` at /data.
run() { cloister run --volume vol:/data --key-file key "$@"; }

# hold OPTION...: starts `cloister run`, with a program that says when it runs and then obeys what descriptor 3 is sent.
# Its answers come on descriptor 4, and $! is its process id.
hold() {
    rm -f feed news && mkfifo feed news
    "$CLOISTER" run "$@" sh -c 'echo running && exec sh' < feed > news &
    exec 3> feed 4< news
    read -r _ <&4
}

# fails STATUS WORDS COMMAND...: the command ends with that status, and says those words. Its output is left in `said`.
fails() {
    local status=0
    "${@:3}" > said 2>&1 || status=$?
    if [ "$status" != "$1" ] || ! grep -qF -- "$2" said; then
        echo "${*:3}: status $status: $(cat said)" >&2
        return 1
    fi
}

# same ACTUAL EXPECTED
same() { [ "$1" = "$2" ] || { printf 'got:\n%s\nexpected:\n%s\n' "$1" "$2" >&2; return 1; }; }

# Waits until a command succeeds.
eventually() { until "$@" 2> /dev/null; do sleep 0.02; done; }

noise() { head -c "$1" /dev/urandom; }

# flip FILE OFFSET: changes one bit.
flip() {
    perl -e 'open F, "+<", shift; seek F, $o = shift, 0; read F, $b, 1; seek F, $o, 0; print F $b ^ "\1"' "$@"
}

# Everything that a copy of a folder should keep.
describe() { (cd "$1" && find . -printf '%p %y %m %U:%G %n %T@ %l\n' | sort && find . -type f -exec cksum {} + | sort); }

cloister key new --volume key 2> /dev/null
volume create > root
