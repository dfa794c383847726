#!/bin/sh
# The jobs of `cargo xtask conformance ports`. Each prints "PASS: CASE" or "FAIL: CASE" for each of its cases.
#
# Usage: check.sh JOB [LEFT_OUT...]
#
# /tree holds the program, as its recipe built it. /bin holds BusyBox, and the current folder is empty and writable.
# shellcheck disable=SC2317 # The jobs are called by name.

export PATH=/bin

# check CASE COMMAND...
check() {
    name=$1
    shift
    if "$@"; then echo "PASS: $name"; else echo "FAIL: $name"; fi
}

# prints TEXT COMMAND...
prints() {
    expected=$1
    shift
    got=$("$@") && [ "$got" = "$expected" ] && return
    echo "expected $expected, got $got"
    return 1
}

busybox_ash() {
    cp -r /tree/shell/ash_test . && cd ash_test && cp /tree/.config . && ln -s /bin/busybox ash || exit
    sh run-all | sed 's/^\(.*\): ok$/PASS: \1/'
    tail -n 20 ./*.fail
}

busybox_tools() {
    cp -r /tree/busybox /tree/.config /tree/testsuite . && cd testsuite || exit
    for tool; do rm -rf "$tool" "$tool.tests"; done
    sh runtest
}

fetch() {
    page=$1
    shift
    wget -q -O - "$@" "http://127.0.0.1:8080/$page"
}

fetches() { fetch "$1" | cmp - "www/$1"; }

is_refused() { fetch private/file 2>&1 | grep -q ' 401 '; }

is_listed() { fetch files/ | grep -q 'href="large"'; }

fetches_at_once() {
    clients=
    for client in 1 2 3 4 5 6 7 8; do
        prints "$client:" fetch "echo.cgi?$client" &
        clients="$clients $!"
    done
    for client in $clients; do wait "$client" || return; done
}

lighttpd_serve() {
    mkdir -p www/files www/private
    echo hello > www/index.html
    echo secret > www/private/file
    echo user:word > users
    seq 500000 > www/files/large
    # shellcheck disable=SC2016 # It is for the CGI program to expand.
    printf '%s\n' '#!/bin/sh' 'printf "Content-Type: text/plain\n\n%s:" "$QUERY_STRING"' 'tr a-z A-Z' > www/echo.cgi
    chmod +x www/echo.cgi
    /tree/src/lighttpd -D -m /tree/src/.libs -f /checks/lighttpd.conf &
    server=$!
    until fetch index.html > /dev/null 2>&1; do kill -0 "$server" && sleep 0.1 || exit; done

    check index prints hello fetch ''
    check large-file fetches files/large
    check cgi prints 'query:POSTED' fetch 'echo.cgi?query' --post-data posted
    check cgi-at-once fetches_at_once
    check listing is_listed
    check no-password is_refused
    check password prints secret fetch private/file --header "Authorization: Basic $(printf user:word | base64)"
    kill "$server"
    check stop wait "$server"
    check log grep -q 'POST /echo.cgi?query HTTP/1.1" 200' access.log
}

lighttpd_suite() {
    export PATH=/usr/bin:/bin
    cp -r /tree/tests . && ln -s /tree/src . && cd tests && sh prepare.sh || exit
    for file in *.t; do perl "./$file" 2>> errors | sed "s|^ok \([0-9]*\) - |PASS: $file/\1 |"; done
    cat errors
}

lighttpd_units() {
    for unit in test_common test_configfile test_mod; do check "$unit" "/tree/src/t/$unit"; done
}

lua_language() {
    /tree/src/lua /checks/language.lua
    echo 'print(6 * 7)' > source.lua
    check compile /tree/src/luac -o compiled source.lua
    check run-compiled prints 42 /tree/src/lua compiled
}

sqlite_fuzz() {
    for data in /tree/test/fuzzdata*.db; do check "${data##*/}" /tree/fuzzcheck --quiet "$data"; done
}

sqlite_processes() {
    for mode in DELETE WAL; do
        for script in crash01 multiwrite01; do
            check "$script-$mode" /tree/mptester "$script-$mode.db" "/tree/mptest/$script.test" --quiet --journalmode "$mode"
        done
    done
}

sqlite_shell() {
    check write /tree/sqlite3 file.db 'CREATE TABLE t (x); INSERT INTO t SELECT value FROM generate_series(1, 100000)'
    check read prints 5000050000 /tree/sqlite3 -mmap 9999999 file.db 'SELECT sum(x) FROM t'
    check command prints 100000 /tree/sqlite3 file.db '.once |wc -l' 'SELECT x FROM t'
    # The name holds a digest of every result, so it must be the same as on Linux.
    /tree/speedtest1 --size 10 --verify speed.db | sed -n 's/^Verification Hash: /PASS: speedtest1 /p'
}

sqlite_threads() {
    for test in walthread2 walthread5 shared1 stress1; do check "$test" /tree/threadtest3 "$test"; done
}

survives_zlib() { prints 100000 sh -c "seq 100000 | /tree/minigzip$1 | /tree/minigzip$1 -d | tail -n 1"; }

# What `make test` runs: static, shared and with 64-bit offsets.
zlib_examples() {
    export LD_LIBRARY_PATH=/tree
    for kind in '' sh 64; do
        check "example$kind" "/tree/example$kind" file.gz
        check "minigzip$kind" survives_zlib "$kind"
    done
}

"$@"
