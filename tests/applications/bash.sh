#!/bin/bash
# Pipelines, subshells, substitutions, redirections, jobs and traps.
# shellcheck disable=SC2005,SC2030,SC2031,SC2116,SC2234 # Needless subshells are what this tests.
set -euo pipefail

test "$(seq 10000 | sort -rn | sed -n 1p)" = 10000
statuses=$(set +e; yes | head -n 1 >/dev/null; echo "${PIPESTATUS[*]}")
test "$statuses" = "141 0"

value=outer
(value=inner; cd /; exit 3) || echo "the subshell gave $?"
test "$value $(echo "$(echo "$(echo nested)")")" = "outer nested"
(test "$BASHPID" != $$)

diff <(seq 3) <(seq 2 4) || test $? = 1
{ seq 100; } > >(wc -l >count)
wait $!
test "$(<count)" = 100

cat <<END
a short document: $value
END
test "$(wc -l <<<"$(seq 100000)")" = 100000

exec 5>log
echo one >&5
(echo two >&5)
sh -c 'echo three >&5'
exec 5>&-
echo four >>log
cat log
echo piped | cat /dev/stdin

mkfifo fifo
echo "through a fifo" >fifo &
cat fifo
wait $!

coproc { read -r line; echo "${line^^}"; read -r line; }
coprocess=$COPROC_PID
echo hello >&"${COPROC[1]}"
read -r answer <&"${COPROC[0]}"
echo >&"${COPROC[1]}"
wait "$coprocess"
test "$answer" = HELLO

for i in $(seq 20); do (echo "$i" >"job $i") & done
wait
test "$(cat job\ * | sort -n | paste -sd+)" = "$(seq -s+ 20)"

trap 'echo trapped' USR1
kill -USR1 $$
mkfifo silent
read -r -t 0.01 <>silent || echo "the read timed out with $?"
./missing 2>/dev/null || echo "a missing program gives $?"
./log 2>/dev/null || echo "a plain file gives $?"
echo 'echo a script with no interpreter line' >bare
chmod +x bare
./bare
trap 'echo "done"' EXIT
