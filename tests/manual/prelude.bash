# Follows the prelude of tests/deployment. The blocks of $PAGE that nothing has dealt with yet are files in $BLOCKS.
# shellcheck disable=SC2153 # The test sets it.
output=$PWD/output port=$(free_port)
export HOME=$PWD/home CLOISTER_SEM_SOCKET=$PWD/sem.socket
mkdir home folder && cd folder || exit
if grep -qs 'cloister c[c+]' "$BLOCKS"/*.commands; then export CLOISTER_CACHE=$TOOLCHAIN; fi
trap 'jobs -p | xargs -r kill -KILL 2> /dev/null || true; cloister sem stop > /dev/null 2>&1 || true' EXIT

complain() { echo "$PAGE: $*" >&2 && exit 1; }

# blocks_with WORDS: lists the blocks that have those words. There must be one.
blocks_with() { grep -lsF -- "$1" "$BLOCKS"/*.commands || complain "no block is left that has: $1"; }

# follow WORDS: runs the first block that has those words. Each command must succeed, and what the block shows must be printed.
follow() {
    local block command line
    block=$(blocks_with "$1" | sed -n 1p) || exit
    if grep -P '://(?!localhost:)|0\.0\.0\.0|\.example:\d|example\.org|\b(sudo|apt|apt-get) ' "$block" >&2; then complain 'a test may not run that; omit it'; fi
    : > "$output"
    while read -r command <&9; do
        eval "$command" >> "$output" 2>&1 9<&- || complain "status $? from: $command"$'\n'"$(tail -n 20 "$output")"
    done 9< "$block"
    while read -r line; do printed "$line"; done < "${block%commands}shown"
    rm "$block"
}

# printed WORDS...: the last block printed each.
printed() {
    local words
    for words; do grep -qF -- "$words" "$output" || complain "it did not print: $words"$'\n'"$(tail -n 20 "$output")"; done
}

# instead OLD NEW: changes the words in every block, for what a reader would supply: a host, a port, or patience.
instead() {
    local blocks block text
    blocks=$(blocks_with "$1") || exit
    while read -r block; do
        text=$(< "$block")
        printf '%s\n' "${text//"$1"/"$2"}" > "$block"
    done <<< "$blocks"
}

# omit WORDS REASON: the commands that have those words are not run.
omit() {
    local blocks block
    : "${2:?give a reason}"
    blocks=$(blocks_with "$1") || exit
    while read -r block; do
        if grep -vF -- "$1" "$block" > "$block.rest"; then mv "$block.rest" "$block"; else rm "$block"; fi
    done <<< "$blocks"
}

# leave WORDS REASON: the blocks that have those words are not run. With no words, that is all of them.
leave() { : "${2:?give a reason}" && blocks_with "$1" | xargs -d '\n' rm; }

# quoted STATUS COMMAND...: the command ends with that status, and the page has the last line that it says.
quoted() {
    fails "$1" 'cloister: ' "${@:2}"
    grep -qxF -- "$(grep '^cloister: ' said | tail -n 1)" "$PROJECT/$PAGE" || complain "it does not show: $(cat said)"
}

# awaiting COMMAND...: waits until it succeeds, for as long as the last job runs.
awaiting() { until "$@" 2> /dev/null; do kill -0 $! || return; sleep 0.05; done; }

# served: prints what the last job serves at $port, and stops it.
served() {
    awaiting /usr/bin/python3 -c "import urllib.request as it; print(it.urlopen('http://127.0.0.1:$port').read())" || return
    kill $! && { wait $! || [ $? = 143 ]; }
}

finish() {
    local block
    for block in "$BLOCKS"/*.commands; do
        [ ! -e "$block" ] || complain "tests/manual/pages.sh neither follows nor leaves this block:"$'\n'"$(cat "$block")"
    done
    echo 'done'
}
