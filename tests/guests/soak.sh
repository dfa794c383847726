#!/bin/bash
# Mixed load for one application. For each line of input it runs every $1/*/program once, in three lanes at
# the same time, and prints what failed.
set -u
programs=("$1"/*/program)

lane() {
    local index folder
    for ((index = $1; index < ${#programs[@]}; index += 3)); do
        # The programs take turns in the private /tmp and on the host.
        folder=$(mktemp -d -p "$( (((index + round) % 2)) && echo /tmp || echo "$PWD")")
        if ! (cd "$folder" && TEST_FOLDER=$folder exec timeout -s KILL 600 "${programs[index]}") </dev/null &>"$folder.log"; then
            { echo "${programs[index]} failed"; grep -a FAIL "$folder.log" || tail -n 5 "$folder.log"; } >>/tmp/failures
        fi
        chmod -R u+rwx "$folder"
        rm -rf "$folder" "$folder.log"
    done
}

while read -r round; do
    : > /tmp/failures
    # With job control, background lanes do not ignore SIGINT and SIGQUIT.
    (set -m; lane 0 & lane 1 & lane 2 & wait)
    cat /tmp/failures
    echo "end of round"
done
