# Prints clauses which say that each pigeon is in a hole, and that no two share one. There is one pigeon too many.
BEGIN {
    holes = 9
    print "p cnf", (holes + 1) * holes, (holes + 1) * (1 + holes * holes / 2)
    for (pigeon = 0; pigeon <= holes; pigeon++) {
        for (hole = 1; hole <= holes; hole++) printf "%d ", pigeon * holes + hole
        print 0
        for (other = 0; other < pigeon; other++)
            for (hole = 1; hole <= holes; hole++) print -(pigeon * holes + hole), -(other * holes + hole), 0
    }
}
