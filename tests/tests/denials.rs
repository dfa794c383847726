//! What Cloister says after a failed run.

use std::fs;

use anyhow::{Result, ensure};
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;

cloister_tests::suite![
    the_suggested_flags_make_the_program_succeed,
    a_hostile_name_is_harmless_to_the_terminal_and_the_shell,
    a_program_that_was_denied_nothing_gets_no_words,
    a_program_that_succeeds_gets_no_words,
    denials_survive_a_flood_of_misses,
    a_hidden_current_folder_is_named,
];

/// A working folder with `file` and `module.py` in it, beside `hidden/file`.
fn scratch() -> Result<Scratch> {
    let scratch = Scratch::new()?;
    fs::create_dir(scratch.path().join("hidden"))?;
    for file in ["hidden/file", "work/file", "work/module.py"] {
        fs::write(scratch.path().join(file), "")?;
    }
    std::os::unix::fs::symlink("../hidden/file", scratch.work().join("link"))?;
    Ok(scratch)
}

/// Runs a shell script, with `flags` as a user would paste them into a shell.
fn run(scratch: &Scratch, flags: &str, script: &str) -> Result<Outcome> {
    let line = format!(r#"exec "$0" run {flags} -- sh -c "$1""#);
    User::Current.command(scratch, "bash")?.args(["-c", &line]).arg(product::binary()?).arg(script).run()
}

/// Requires `script` to fail with one suggestion, and to succeed with that. Returns the suggestion.
fn follow_advice(scratch: &Scratch, script: &str) -> Result<String> {
    let failed = run(scratch, "", script)?;
    let lines: Vec<_> = failed.stderr.lines().filter(|line| line.starts_with("cloister:")).collect();
    ensure!(!failed.status.success() && lines.len() == 1, "{script}: {failed}");
    let flags = lines[0].rsplit("; to allow it, add ").next().unwrap_or_default();
    run(scratch, flags, script)?.success()?;
    Ok(flags.replace(&*scratch.path().to_string_lossy(), "@"))
}

fn the_suggested_flags_make_the_program_succeed() -> Result<()> {
    for (script, expected) in [
        ("cat ../hidden/file", "--ro @/hidden/file"),
        ("cat link", "--ro @/work/link"),
        ("ls ../hidden", "--ro @/hidden"),
        ("echo > file", "--rw @/work/file"),
        ("chmod 600 file", "--rw @/work/file"),
        ("echo > new", "--rw @/work"),
        ("mv file other", "--rw @/work"),
        ("rm -f file", "--rw @/work"),
        ("echo > ../hidden/new", "--rw @/hidden"),
        ("mkdir -p /no-such-folder/below", "--tmpfs /no-such-folder"),
    ] {
        let flags = follow_advice(&scratch()?, script)?;
        ensure!(flags == expected, "{script}: {flags}");
    }
    Ok(())
}

fn a_hostile_name_is_harmless_to_the_terminal_and_the_shell() -> Result<()> {
    let scratch = scratch()?;
    fs::write(scratch.path().join("hidden/\x1b[2J'\n$(exit 1)"), "")?;
    let flags = follow_advice(&scratch, r#"cat "$(printf '../hidden/\033[2J\047\n$(exit 1)')" 2> /dev/null"#)?;
    ensure!(flags == r"--ro $'@/hidden/\x1b[2J\'\n$(exit 1)'", "{flags}");
    Ok(())
}

fn a_program_that_was_denied_nothing_gets_no_words() -> Result<()> {
    let python = "/usr/bin/python3 -c 'import getpass, locale, module; getpass.getuser(); locale.setlocale(0, \"\")'";
    let script = format!("{python} && id > /dev/null; test -e ../hidden/absent || command -v absent || exit 3");
    let outcome = run(&scratch()?, "", &script)?.exits(3)?;
    ensure!(outcome.stderr.is_empty(), "{outcome}");
    Ok(())
}

fn a_program_that_succeeds_gets_no_words() -> Result<()> {
    let outcome = run(&scratch()?, "", "! test -e ../hidden/file")?.success()?;
    ensure!(outcome.stderr.is_empty(), "{outcome}");
    Ok(())
}

fn denials_survive_a_flood_of_misses() -> Result<()> {
    let script = "for i in $(seq 3000); do test -e /tmp/absent-$$-$i; done; cat ../hidden/file";
    let flags = follow_advice(&scratch()?, script)?;
    ensure!(flags == "--ro @/hidden/file", "{flags}");
    let door = std::net::TcpListener::bind("127.0.0.1:0")?;
    let port = door.local_addr()?.port();
    let script = format!("bash -c ': < /dev/tcp/127.0.0.1/{port}'; {script}");
    run(&scratch()?, "", &script)?.complains(&format!("add --connect 127.0.0.1:{port}\n")).map(drop)
}

fn a_hidden_current_folder_is_named() -> Result<()> {
    let scratch = scratch()?;
    let mut command = User::Current.cloister_run(&scratch)?;
    let failed = command.env("HOME", scratch.work()).args(["/usr/bin/python3", "-c", "import module"]).run()?;
    failed.exits(1)?.complains(&format!("add --ro {}\n", scratch.work().display())).map(drop)
}
