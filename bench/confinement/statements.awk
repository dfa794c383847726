# Prints `rows` each of INSERT, SELECT, UPDATE and DELETE. Each is a transaction of its own.
BEGIN {
    # The disk's own time would hide what confinement costs.
    print "PRAGMA synchronous = OFF; DROP TABLE IF EXISTS t; CREATE TABLE t(a INTEGER PRIMARY KEY, b INTEGER, c TEXT);"
    for (i = 0; i < rows; i++) printf "INSERT INTO t VALUES(%d, %d, 'row number %d');\n", i, i * 7919 % rows, i
    for (i = 0; i < rows; i++) printf "SELECT count(*), sum(b) FROM t WHERE a BETWEEN %d AND %d;\n", i, i + 100
    for (i = 0; i < rows; i++) printf "UPDATE t SET b = b * 2 WHERE a = %d;\n", i * 7919 % rows
    print "SELECT sum(b) FROM t;"
    for (i = 0; i < rows; i++) printf "DELETE FROM t WHERE a = %d;\n", i * 7919 % rows
    print "SELECT count(*) FROM t;"
}
