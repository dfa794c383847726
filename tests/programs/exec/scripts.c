// Files that start with `#!`.
// also: tmp user
#include "test.h"
#include <sys/auxv.h>

// The interpreter of most cases is a link to this program, named "i". It never reaches `main`: it compares its
// arguments, joined by bars, with the variable WANTED.
__attribute__((constructor(101))) static void interpret(void) {
    if (!getenv("WANTED")) return;
    char joined[1024] = "", **argv = early_arguments();
    for (int i = 0; argv[i]; i++) strcat(strcat(joined, i ? "|" : ""), argv[i]);
    EXPECT_STR(joined, getenv("WANTED"));
    EXPECT_STR((char *)getauxval(AT_EXECFN), "./script");
    EXPECT_STR(read_file("/proc/self/comm"), "script\n");
    _exit(test_failed);
}

static int exec_script(const char *text) {
    if (access("i", F_OK)) MUST(symlink(test_program, "i"));
    write_file("script", text, 0755);
    return execl("./script", "ignored", "last", NULL);
}

#define RUNS_WITH(text, wanted) EXITS(SPAWN(setenv("WANTED", wanted, 1); MUST(exec_script(text))), 0)

CASE(arguments) {
    RUNS_WITH("#!./i\nthe rest", "./i|./script|last");
    RUNS_WITH("#!i", "i|./script|last");
    RUNS_WITH("#! \t./i \t\n", "./i|./script|last");
    RUNS_WITH("#!./i -x\n", "./i|-x|./script|last");
    RUNS_WITH("#!./i\t one  'two' \t\n", "./i|one  'two'|./script|last");
    RUNS_WITH("#!./i -x\r\n", "./i|-x\r|./script|last");
}

CASE(a_real_shell) {
    NEEDS_A_SHELL();
    EXITS(SPAWN(MUST(exec_script("#!/bin/sh -e\necho \"$0 $1\"; exit 7\n"))), 7);
    EXITS(SPAWN(MUST(exec_script("#!/usr/bin/env sh\nexit $#\n"))), 1);
}

CASE(bad_interpreters) {
    FAILS(exec_script("#!\n"), ENOEXEC);
    FAILS(exec_script("#!  \t\n./i"), ENOEXEC);
    FAILS(exec_script(" #!./i\n"), ENOEXEC);
    FAILS(exec_script("#!./missing\n"), ENOENT);
    FAILS(exec_script("#!./i\r\n"), ENOENT);
    FAILS(exec_script("#!./i/more\n"), ENOTDIR);
    FAILS(exec_script("#!.\n"), EACCES);
    write_file("plain", "text\n", 0644);
    FAILS(exec_script("#!./plain\n"), EACCES);
    MUST(chmod("plain", 0755));
    FAILS(exec_script("#!./plain\n"), ENOEXEC);
}

CASE(nesting) {
    write_file("1", "#!./i a\n", 0755);
    write_file("2", "#!./1 b\n", 0755);
    write_file("3", "#!./2\n", 0755);
    write_file("4", "#!./3\n", 0755);
    write_file("5", "#!./4\n", 0755);
    RUNS_WITH("#!./2 c\n", "./i|a|./1|b|./2|c|./script|last");
    RUNS_WITH("#!./4\n", "./i|a|./1|b|./2|./3|./4|./script|last");
    FAILS(exec_script("#!./5\n"), ELOOP);
    FAILS(exec_script("#!./script\n"), ELOOP);
}

CASE(only_255_bytes_of_the_line_count) {
    char line[600], wanted[600], filler[401] = "";
    memset(filler, 'x', 400);
    sprintf(line, "#!./i %s\n", filler);
    sprintf(wanted, "./i|%.249s|./script|last", filler);
    RUNS_WITH(line, wanted);
    // A cut argument is passed on, but a cut path might name the wrong program.
    sprintf(line, "#!./%s\n", filler);
    FAILS(exec_script(line), ENOEXEC);
}
