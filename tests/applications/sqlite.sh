#!/bin/bash
# Transactions, locks between processes and recovery, with a rollback journal and with a write-ahead log.
set -euo pipefail

for mode in delete wal; do
    sql() { sqlite3 -bail -cmd '.timeout 100000' "$mode.db" "$@"; }
    sql "pragma journal_mode = $mode" 'create table t(n integer, text)' 'create index by_text on t(text)' \
        'insert into t select value, hex(value * 7919) from generate_series(1, 10000)' \
        'begin' 'delete from t' 'rollback'
    test "$(sql 'pragma mmap_size = 10000000' 'select sum(n) from t' | tail -n 1)" = 50005000

    # A second process cannot write while the first holds the lock.
    sql 'begin immediate' ".shell sqlite3 $mode.db 'delete from t' 2>refusal; true" 'commit'
    grep -o 'database is locked' refusal

    sql 'create table counter(n)' 'insert into counter values (0)'
    for _ in 1 2 3; do
        for _ in $(seq 10); do echo 'update counter set n = n + 1;'; done | sql &
    done
    wait
    test "$(sql 'select n from counter')" = 30

    # A writer dies with part of its transaction on disk.
    # shellcheck disable=SC2016 # The shell that SQLite starts expands it.
    (sql 'pragma cache_size = 2' 'begin' 'update t set n = 0' '.shell kill -KILL $PPID' || test $? = 137) 2>/dev/null
    test "$(sql 'select sum(n) from t')" = 50005000
    test "$(sql vacuum 'pragma integrity_check')" = ok
done
echo "done"
