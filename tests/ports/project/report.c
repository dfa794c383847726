// Prints what the build found out, and what its library says.

#include <stdio.h>

#ifndef HAVE_NO_SUCH_FUNCTION
#define HAVE_NO_SUCH_FUNCTION 0
#endif

const char *squares(void);

int main(void) {
    printf("fork %d, no_such_function %d, probe %d, squares %s\n", HAVE_FORK, HAVE_NO_SUCH_FUNCTION, PROBE, squares());
    return 0;
}
