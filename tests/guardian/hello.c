// Shows what a program is given, and ends as its first argument says: with that status, or by `abort`.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    printf("A plain greeting");
    for (int index = 2; index < argc; index++) printf(" [%s]", argv[index]);
    printf(" %s\n", getenv("WORD") ?: "-");
    fputs("to standard error\n", stderr);
#ifdef LOADS
    for (const char **name = (const char *[]){"libabsent.so", "/plugins/libplugin.so", "libm.so.6", NULL}; *name; name++)
        printf("%s: %s\n", *name, dlopen(*name, RTLD_NOW) ? "loaded" : "not loaded");
#endif
    for (int letter; (letter = getchar()) != EOF;) putchar(letter);
    fflush(stdout);
    if (argc > 1 && !strcmp(argv[1], "abort")) abort();
    return argc > 1 ? atoi(argv[1]) : 0;
}
