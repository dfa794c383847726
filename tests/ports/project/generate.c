// The build runs this to write a library's source.

#include <stdio.h>

int main(int count, char **arguments) {
    FILE *source = count == 2 ? fopen(arguments[1], "w") : NULL;
    if (!source) return 1;
    fprintf(source, "const char *squares(void) { return \"%d %d %d\"; }\n", 1 * 1, 2 * 2, 3 * 3);
    return fclose(source) != 0;
}
