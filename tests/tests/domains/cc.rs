//! `cloister cc`: its modes, its refusals, and the programs that it builds.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use cloister_tests::configuration::System;
use cloister_tests::domain::BUILD_LIMIT;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::Trial;

use crate::TOOLCHAIN;

pub fn tests() -> Vec<Trial> {
    cloister_tests::tests![
        once: [
            the_language_works_however_it_is_compiled,
            every_model_of_thread_local_storage_works,
            the_drivers_modes_work_on_awkward_files,
            more_arguments_than_a_command_line_holds_reach_the_compiler,
            a_static_library_does_not_make_the_program_static,
            every_definition_of_a_function_can_be_called_through_a_pointer,
            the_machines_headers_and_libraries_stay_out,
            unsafe_code_is_refused_with_its_place,
            the_stack_protector_stops_an_overflow,
        ],
        on_each_platform: [the_language_works, libraries_are_linked_and_opened]
    ]
}

const DIRECT: System = System::Cloister(&[]);
const PARTS: &str = "pointers jumps calls assembly signals threads processes ";

/// Runs `cloister cc` in the working folder, on arguments that are parted by spaces.
fn cc(scratch: &Scratch, arguments: &str) -> Result<Outcome> {
    TOOLCHAIN.tool(scratch, "cc")?.args(arguments.split(' ')).run_within(BUILD_LIMIT)
}

fn folder_with(files: &[(&str, &str)]) -> Result<Scratch> {
    let scratch = Scratch::new()?;
    files.iter().try_for_each(|(name, text)| fs::write(scratch.work().join(name), text))?;
    Ok(scratch)
}

fn run(scratch: &Scratch, system: System, program: impl AsRef<std::ffi::OsStr>) -> Result<Outcome> {
    TOOLCHAIN.run(scratch, system, &["--domains-only"], program)?.run()
}

fn language(system: System, flags: &[&str]) -> Result<()> {
    let scratch = Scratch::new()?;
    let program = TOOLCHAIN.build_guest(&scratch, "language.c", flags)?;
    run(&scratch, system, program)?.prints(PARTS).map(drop)
}

fn the_language_works(system: System) -> Result<()> {
    language(system, &[])?;
    language(system, &["-static"])
}

fn the_language_works_however_it_is_compiled() -> Result<()> {
    [
        &["-O0", "-g", "-fstack-protector-all", "-static-pie"][..],
        &["-Os", "-fno-pie", "-no-pie", "-fno-plt", "-fstack-clash-protection"],
        &["-O3", "-g", "-flto", "-fPIC", "-fcf-protection", "-ffunction-sections", "-Wl,--gc-sections", "-s"],
    ]
    .into_iter()
    .try_for_each(|flags| language(DIRECT, flags))
}

const COUNTER: &str = "__thread int shared = 10; static __thread int own = 1, other = 2;
    int next(void) { return ++shared + ++own + ++other; }";

fn every_model_of_thread_local_storage_works() -> Result<()> {
    let main = "extern __thread int shared; int next(void); int main(void) { shared++; return next(); }";
    let scratch = folder_with(&[("main.c", main), ("counter.c", COUNTER)])?;
    for model in ["global-dynamic", "local-dynamic", "initial-exec", "local-exec"] {
        cc(&scratch, &format!("-O2 -fPIC -ftls-model={model} main.c counter.c"))?.success()?;
        run(&scratch, DIRECT, "./a.out")?.exits(17)?;
    }
    Ok(())
}

fn libraries_are_linked_and_opened(system: System) -> Result<()> {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        extern __thread int shared;
        int next(void);
        int main(void) {
            shared++;
            int (*twice)(int (*)(void)) = dlsym(dlopen("./plugin.so", RTLD_NOW), "twice");
            printf("%d %d\n", twice(next), dlsym(RTLD_NEXT, "next") == next);
        }"#;
    let plugin = "static __thread int calls = 100; int twice(int (*f)(void)) { return f() + f() + ++calls; }";
    let scratch = folder_with(&[("main.c", main), ("counter.c", COUNTER), ("plugin.c", plugin)])?;
    cc(&scratch, "-O2 -fPIC -shared counter.c -o libcounter.so")?.success()?;
    cc(&scratch, "-O2 -fPIC -shared plugin.c -o plugin.so")?.success()?;
    cc(&scratch, "-O2 main.c -L. -lcounter -ldl -Wl,-rpath,$ORIGIN")?.success()?;
    run(&scratch, system, "./a.out")?.prints("138 1\n").map(drop)
}

fn the_drivers_modes_work_on_awkward_files() -> Result<()> {
    let scratch = folder_with(&[
        (
            "é a.c",
            "\u{feff}#include <stddef.h>\r\nint get(int *), two(void);\r\nint main(void) { int n = 40; return get(&n) + two(); }\r\n",
        ),
        (
            "get.S",
            "#define FROM (%rdi)\r\n.macro load at\r\nmovl \\at,%eax\r\n.endm\r\n.globl get\r\nget: load FROM\r\nret\r\n",
        ),
        ("two.txt", "int two(void) { return 2; }"),
        ("arguments", "-c -MD 'é a.c'\r\n-o main.o\r\n"),
    ])?;
    cc(&scratch, "@arguments")?.success()?;
    let mut piped = TOOLCHAIN.tool(&scratch, "cc")?.args(["-S", "-x", "c", "-", "-o", "two.s"]).start()?;
    piped.send("int two(void) { return 2; }")?;
    piped.finish()?.success()?;
    for arguments in ["-c -pipe -g get.S two.s", "-r get.o two.o -o both.o", "main.o both.o"] {
        cc(&scratch, arguments)?.success()?;
    }
    ensure!(fs::read_to_string(scratch.work().join("main.d"))?.contains("stddef.h"));
    run(&scratch, DIRECT, "./a.out")?.exits(42)?;
    cc(&scratch, "-E -P -x c two.txt")?.prints("int two(void) { return 2; }\n")?;
    cc(&scratch, "--version")?.success()?;
    cc(&scratch, "-v")?.success().map(drop)
}

fn more_arguments_than_a_command_line_holds_reach_the_compiler() -> Result<()> {
    let inputs = format!("{}empty.a\n", "./".repeat(1000)).repeat(3500);
    let files = [("main.c", "int main(void) { return 7; }"), ("empty.a", "!<arch>\n"), ("arguments", &inputs)];
    let scratch = folder_with(&files)?;
    cc(&scratch, "main.c @arguments")?.success()?;
    run(&scratch, DIRECT, "./a.out")?.exits(7).map(drop)
}

fn a_static_library_does_not_make_the_program_static() -> Result<()> {
    let scratch = folder_with(&[("main.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }")])?;
    cc(&scratch, "main.c -Wl,-static -lm -Wl,-Bdynamic")?.success()?;
    run(&scratch, DIRECT, "./a.out")?.prints("hello\n").map(drop)
}

fn every_definition_of_a_function_can_be_called_through_a_pointer() -> Result<()> {
    let scratch = folder_with(&[
        ("main.c", "int f(void), (*volatile pointer)(void) = f; int main(void) { return pointer(); }"),
        ("chosen.s", ".globl f\n.if 0\nf: ret\n.else\nud2\nf: movl $9,%eax\nret\n.endif\n"),
        ("assigned.s", ".globl f\n.type f,@function\nud2\nf = .\nret\n"),
    ])?;
    cc(&scratch, "main.c chosen.s")?.success()?;
    run(&scratch, DIRECT, "./a.out")?.exits(9)?;
    cc(&scratch, "main.c assigned.s")?.exits(1)?.complains("the function f does not start a bundle").map(drop)
}

fn the_machines_headers_and_libraries_stay_out() -> Result<()> {
    let scratch = folder_with(&[("glibc.c", "#include <gnu/libc-version.h>\n"), ("main.c", "int main(void) {}")])?;
    Command::new("gcc").args(["-c", "glibc.c", "main.c"]).current_dir(scratch.work()).run()?.success()?;
    cc(&scratch, "-c -I /usr/include -I/usr/include/x86_64-linux-gnu glibc.c")?
        .exits(1)?
        .complains("libc-version.h")?;
    cc(&scratch, "main.c -L/usr/lib/x86_64-linux-gnu -lanl")?.exits(1)?.complains("cannot find -lanl")?;
    Command::new("gcc")
        .args(["-shared", "main.c", "-o", "libother.so"])
        .current_dir(scratch.work())
        .run()?
        .success()?;
    cc(&scratch, "main.c -L. -lother")?.exits(1)?.complains("libother.so cannot run as a domain")?;
    cc(&scratch, "main.o")?.exits(1)?.complains("in main")?.complains("with `cloister cc`")?;
    ensure!(!scratch.work().join("a.out").exists());
    Ok(())
}

fn unsafe_code_is_refused_with_its_place() -> Result<()> {
    let scratch = folder_with(&[
        ("inline.c", "void f(void) {\n\n__asm__(\"wrpkru\");\n}"),
        ("typo.s", "ret\nmov (%rax),%eax\nmuv %eax,%ebx\n"),
        ("hidden.c", "int main(void) { __asm__(\".byte 0x0f, 0x05\"); }"),
    ])?;
    cc(&scratch, "-c inline.c")?.exits(1)?.complains("inline.c:3: `wrpkru`")?;
    cc(&scratch, "-c typo.s")?.exits(1)?.complains("typo.s:3:")?;
    cc(&scratch, "hidden.c")?.exits(1)?.complains("`syscall`")?.complains("in main").map(drop)
}

fn the_stack_protector_stops_an_overflow() -> Result<()> {
    let source = "#include <string.h>
        int main(void) { volatile int size = 32; char buffer[16]; memset(buffer, 1, size); return 0; }";
    let scratch = folder_with(&[("main.c", source)])?;
    cc(&scratch, "-fno-stack-protector main.c")?.success()?;
    run(&scratch, DIRECT, "./a.out")?.success()?;
    cc(&scratch, "-fstack-protector-all main.c")?.success()?;
    run(&scratch, DIRECT, "./a.out")?.exits(128 + 11).map(drop)
}
