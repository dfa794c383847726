# shellcheck shell=bash disable=SC2016 # The application's shell expands them.
# JSON logs, statistics, stopping, and `cloister exec`.
export CLOISTER_DEBUG_SOCKET=app.sock

for platform in direct "${CLOISTER_PLATFORM:-sgx-model}"; do
    export CLOISTER_PLATFORM=$platform

    fails 1 '' cloister run --log-format json --trace --statistics statistics -- sh -c 'exec 2> /dev/null; true > "a\"b"; exit 1'
    sed '1s/^/[/; $!s/$/,/; $s/$/]/' said > lines
    same "$(json lines 'sorted({(line["source"], *sorted(line)) for line in it})')" \
        "[('kernel', 'message', 'source', 'time'), ('launcher', 'message', 'source', 'time')]"
    same "$(json statistics 'it["platform"], it["status"], it["seconds"] > 0, "exits" in it')" \
        "('$platform', 1, True, $([ "$platform" = direct ] && echo False || echo True))"

    hold --stop-signal USR1
    echo 'trap "exit 7" USR1; echo ready; read line' >&3 && read -r _ <&4
    kill $! && ends 7 $!

    # A program that will not stop is ended, and what it never synced is kept.
    hold --volume vol:/data --key-file key --stop-timeout 1
    echo "trap '' TERM; echo $platform > /data/file; echo ready" >&3 && read -r _ <&4
    kill $! && ends 137 $!
    same "$(volume get /file -)" "$platform"

    hold --debug-socket app.sock --env WHO=first
    app=$!
    echo 'echo private > /tmp/file; echo ready' >&3 && read -r _ <&4
    same "$(stat -c %a app.sock)" 600
    same "$(cloister exec --env MORE=1 -- sh -c 'cat /tmp/file -; echo $WHO $MORE' <<< input)" $'private\ninput\nfirst 1'
    same "$(noise 3000000 | tee large | cloister exec cat | cksum)" "$(cksum < large)"
    fails 9 oops cloister exec sh -c 'echo oops >&2; exit 9'
    fails 125 'No space left' sh -c 'cloister exec echo lost > /dev/full'
    fails 127 'not found on PATH' cloister exec no-such-program
    fails 125 'cannot listen at app.sock' cloister run --debug-socket app.sock true
    rm -f started
    cloister exec sh -c 'echo started; exec sleep 600' > started &
    eventually test -s started
    kill $! && ends 143 $!
    if [ "$platform" = direct ]; then
        # A client that says nothing holds the others up only for a while.
        python3 -c 'import os, socket, subprocess
silent = socket.socket(socket.AF_UNIX); silent.connect("app.sock")
subprocess.run([os.environ["CLOISTER"], "exec", "true"], check=True, timeout=60)'
    else
        fails 125 'it is in an enclave' cloister gdb
    fi
    echo exit >&3 && ends 0 "$app"
    fails 125 'start the run with --debug-socket' cloister exec true
done

# A signed application must allow it, and then its enclave is a debug one.
sign_shell private
fails 125 'is not signed for debugging' cloister run --manifest private.signed --debug-socket app.sock -- true
sign_shell debug 'enclave.debug = true'
mkfifo input
cloister run --manifest debug.signed --debug-socket app.sock -- 'echo running; read line' < input > running &
exec 3> input
eventually test -s running
same "$(cloister exec /usr/bin/cat /dev/attestation/report | od -An -tx1 -j48 -N1)" ' 07'
echo >&3 && ends 0 $!
