AC_INIT([project], [1])
AC_PROG_CC
AC_CHECK_FUNCS([fork no_such_function])
AC_RUN_IFELSE([AC_LANG_SOURCE([[#include "probe.c"]])], [], [AC_DEFINE_UNQUOTED([PROBE], [$ac_status])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
