#!/bin/sh
# Runs in the guest, unprotected. Runs each line of /cases, which is a name and a command, and marks where its output ends.
export LTPROOT=/ltp PATH="/ltp/testcases/bin:$PATH" KCONFIG_SKIP_CHECK=1 LTP_COLORIZE_OUTPUT=0
# The emulator is slow, and the cases that look for races run for as long as they may.
export LTP_TIMEOUT_MUL=3 LTP_RUNTIME_MUL=0.05
cd /tmp || exit
while read -r name command; do
    # The shell stays as the parent, because some cases must not lead their process group.
    setsid sh -c "$command; exit" < /dev/null > /log 2>&1 &
    session=$!
    (sleep 120 && kill -KILL "-$session") > /dev/null 2>&1 &
    wait $session
    status=$?
    # This spares only the shell and init.
    kill -KILL -1 2> /dev/null
    tail -c 8000 /log
    printf '\n@@ %s %s\n' "$name" $status
    rm -rf /tmp/LTP_*
done < /cases
