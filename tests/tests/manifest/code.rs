//! `[code]`. Each test shows what gets through when the manifest allows it, and then that it is stopped.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::{Result, ensure};
use cloister_tests::compile::guest;
use cloister_tests::configuration::wrap;
use cloister_tests::run::{Outcome, Run};

use crate::application::{Application, Form, SYSTEM, in_both_forms, shell};

const LINKER: &str = "/lib64/ld-linux-x86-64.so.2";
const GENERATE: &str = "code.generate = true\n";
const ANY_PROGRAM: &str = "code.programs = ['/']\n";

/// The guest `code`, as `main` and as each of the programs that it starts.
fn application() -> Result<Application> {
    let app = Application::with(&[("bin/script", "#!bin/other\n"), ("plain-script", "#!bin/listed\n")])?;
    let program = fs::read(guest("code", env!("CARGO_TARGET_TMPDIR"))?)?;
    for name in ["main", "plain", "bin/listed", "bin/listed-not", "bin/other", "bin/folder/inner", "jail/usr/bin/true"]
    {
        app.write(name, &program)?;
    }
    symlink("listed", app.path("bin/alias"))?;
    ["trusted.bin", "plain.bin"].iter().try_for_each(|name| app.write(name, [0xb8, 42, 0, 0, 0, 0xc3]))?;
    Ok(app)
}

fn run(app: &Application, form: Form, keys: &str, arguments: &[&str]) -> Result<Outcome> {
    let files = format!("files.trusted = [{SYSTEM}, 'main', 'bin', 'jail', 'trusted.bin']\nfiles.read-only = ['.']");
    app.run(form, &format!("program = './main'\narguments = {arguments:?}\n{files}\n{keys}"), &[])
}

/// Tries to start each program, which must give what stands beside it.
fn starts(app: &Application, form: Form, keys: &str, expected: &[(&str, &str)]) -> Result<()> {
    let arguments: Vec<_> = ["starts"].into_iter().chain(expected.iter().map(|(name, _)| *name)).collect();
    run(app, form, keys, &arguments)?.prints(&lines(expected)).map(drop)
}

fn lines(outcomes: &[(&str, &str)]) -> String {
    outcomes.iter().map(|(name, outcome)| format!("{name}: {outcome}\n")).collect()
}

fn all_ran<'a>(outcomes: &[(&'a str, &str)]) -> Vec<(&'a str, &'static str)> {
    outcomes.iter().map(|&(name, _)| (name, "ran")).collect()
}

pub fn new_code_runs_only_if_it_may_be_generated() -> Result<()> {
    let refusals = [
        ("writable and executable", "EACCES"),
        ("written, then executable", "EACCES"),
        ("hidden in between", "EACCES"),
        ("second view", "EACCES"),
        ("stack", "EACCES"),
        ("System V segment", "EACCES"),
        ("trusted file, writable", "EACCES"),
        ("trusted file, once writable", "EACCES"),
        ("trusted file, made writable", "EACCES"),
        ("other file, later", "EACCES"),
        ("other file", "EPERM"),
        ("memfd", "EPERM"),
        ("file in /tmp", "EPERM"),
        ("/dev/zero", "EACCES"),
    ];
    let app = application()?;
    in_both_forms(|form| {
        run(&app, form, GENERATE, &["generates"])?.prints(&lines(&all_ran(&refusals)))?;
        run(&app, form, "", &["generates"])?.prints(&lines(&refusals))?;
        let keys = shell("./main generates; exit 1", "'main', 'trusted.bin'") + ANY_PROGRAM + "files.read-only = ['.']";
        app.run(form, &keys, &[])?.complains("generate = true")?.complains("plain.bin").map(drop)
    })
}

pub fn trusted_code_runs_and_nothing_writes_to_it() -> Result<()> {
    let expected = lines(&[
        ("trusted file", "ran"),
        ("trusted file, later", "ran"),
        ("/proc/self/mem", "ENOENT"),
        ("ptrace", "ENOSYS"),
        ("process_vm_writev", "EFAULT"),
        ("READ_IMPLIES_EXEC", "SEGV"),
    ]);
    let app = application()?;
    in_both_forms(|form| run(&app, form, "", &["always"])?.prints(&expected).map(drop))
}

pub fn only_listed_programs_start() -> Result<()> {
    let app = application()?;
    let link_to_other = format!("link {}", app.path("bin/other").display());
    let expected = [
        ("./main", "ran"),
        ("/proc/self/exe", "ran"),
        ("bin/listed", "ran"),
        ("bin/alias", "ran"),
        ("descriptor bin/listed", "ran"),
        ("bin/folder/inner", "ran"),
        ("/usr/bin/true", "ran"),
        ("link /usr/bin/true", "ran"),
        ("bin/other", "EACCES"),
        ("bin/listed-not", "EACCES"),
        ("bin/folder/../other", "EACCES"),
        ("descriptor bin/other", "EACCES"),
        (&link_to_other, "EACCES"),
        ("copy bin/listed", "EACCES"),
        ("memfd bin/listed", "EACCES"),
        ("bin/script", "EACCES"),
        ("plain-script", "EACCES"),
        (LINKER, "EACCES"),
    ];
    let listed = "code.programs = ['bin/alias', 'bin/folder', 'bin/script', '/usr/bin/true']\n";
    in_both_forms(|form| {
        starts(&app, form, &[GENERATE, ANY_PROGRAM].concat(), &all_ran(&expected))?;
        starts(&app, form, &[GENERATE, listed].concat(), &expected)?;
        let keys = shell("/usr/bin/true", "");
        app.run(form, &keys, &[])?.exits(126)?.complains("\"/usr/bin/true\"")?.complains("programs").map(drop)
    })
}

pub fn chroot_gives_a_program_no_other_name() -> Result<()> {
    let app = application()?;
    in_both_forms(|form| {
        starts(&app, form, "user = '0'\ncode.programs = ['jail']", &[("chroot /usr/bin/true", "ran")])?;
        starts(&app, form, "user = '0'\ncode.programs = ['/usr/bin/true']", &[("chroot /usr/bin/true", "EACCES")])
    })
}

pub fn a_listed_program_must_be_trusted_and_not_writable() -> Result<()> {
    let app = application()?;
    app.write("empty.c", "int main(void) { return 0; }")?;
    app.write("raw.s", ".globl _start\n_start: mov $60, %eax\nxor %edi, %edi\nsyscall\n")?;
    app.write("linker", fs::read(LINKER)?)?;
    for (name, flags) in [
        ("bin/stack", &["empty.c", "-z", "execstack"][..]),
        ("bin/segment", &["raw.s", "-nostdlib", "-static", "-Wl,-N,-z,noexecstack"]),
        ("bin/linked", &["empty.c", "-Wl,--dynamic-linker=./linker"]),
    ] {
        Command::new("gcc").current_dir(app.0.work()).args(flags).args(["-o", name]).run()?.success()?;
    }
    let refusals = ["./plain", "plain-script", "copy main", "memfd main", "bin/stack", "bin/segment", "bin/linked"]
        .map(|name| (name, "EACCES"));
    in_both_forms(|form| {
        starts(&app, form, &[GENERATE, ANY_PROGRAM].concat(), &all_ran(&refusals))?;
        starts(&app, form, ANY_PROGRAM, &refusals)?;
        let keys = format!("program = 'bin/stack'\nfiles.trusted = [{SYSTEM}, 'bin']");
        app.run(form, &keys, &[])?.exits(126)?.complains("generate = true").map(drop)
    })
}

/// Each system call that is not patched shows on the host as a SIGSYS.
pub fn code_is_still_patched() -> Result<()> {
    in_both_forms(|form| {
        let app = Application::with(&[])?;
        let flags = app.prepare(form, &shell("i=0; while [ $i -lt 300 ]; do i=$((i + 1)); echo; done", ""))?;
        let traps = |patching| -> Result<usize> {
            let strace = ["-f", "-e", "trace=none", "-e", "signal=SIGSYS"];
            Ok(wrap("strace", &strace, &app.command(flags, &[patching])?)
                .run()?
                .success()?
                .stderr
                .matches("--- SIGSYS")
                .count())
        };
        let (unpatched, patched) = (traps("--no-patch")?, traps("--patch-at-once")?);
        ensure!(unpatched >= 300 && patched < 30, "{unpatched} traps without patching, and {patched} with it");
        Ok(())
    })
}

pub fn an_application_of_domains_starts_nothing_else() -> Result<()> {
    const REFUSAL: &str = "it is not a domain binary";
    let (app, keys) = (Application::with(&[])?, shell("echo ran", ""));
    let narrowed = keys.clone() + "code.domains-only = true";
    in_both_forms(|form| {
        app.run(form, &keys, &[])?.prints("ran\n")?;
        for flags in [&[][..], &["--domains-only"], &["--platform", "sgx-model"]] {
            app.run(form, &narrowed, flags)?.exits(126)?.complains(REFUSAL)?.prints("")?;
        }
        Ok(())
    })?;
    app.run(Form::Unsigned, &keys, &["--domains-only"])?.exits(126)?.complains(REFUSAL)?;
    app.run(Form::Signed, &keys, &["--domains-only"])?.exits(125)?.complains("--domains-only cannot").map(drop)
}
