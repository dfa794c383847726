// Prints its arguments, its variables and its input. It makes the file $MAKE, and then exits with $STATUS.

#include <stdio.h>
#include <stdlib.h>

extern char **environ;

int main(int count, char **arguments) {
    for (int index = 0; index < count; index++) printf("[%s]\n", arguments[index]);
    for (char **variable = environ; *variable; variable++) puts(*variable);
    for (int byte; (byte = getchar()) != EOF;) putchar(byte);
    const char *path = getenv("MAKE"), *status = getenv("STATUS");
    FILE *made = path ? fopen(path, "w") : NULL;
    if (made) fclose(made);
    return status ? atoi(status) : 0;
}
