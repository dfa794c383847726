//! What `cloister run` promises its user: exit statuses, grants, variables and the trace.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use anyhow::{Result, ensure};
use cloister_tests::configuration::{System, User, wrap};
use cloister_tests::run::{Outcome, Run};
use cloister_tests::scratch::Scratch;

cloister_tests::suite![
    the_status_is_the_programs,
    a_signal_gives_128_and_its_number,
    a_mistake_of_the_users_gives_125,
    a_program_that_cannot_start_gives_126_and_the_reason,
    a_missing_program_gives_127,
    the_command_can_be_started_by_way_of_the_dynamic_linker,
    standard_streams_can_be_pipes,
    standard_streams_can_be_files,
    a_closed_pipe_ends_the_writer,
    opening_a_terminal_does_not_tie_the_program_to_it,
    only_rw_allows_changes,
    what_is_not_granted_is_invisible,
    a_grant_can_appear_elsewhere,
    paths_can_hold_spaces_and_accents,
    only_harmless_and_named_variables_pass,
    the_trace_names_calls_on_standard_error,
];

fn cloister(scratch: &Scratch, arguments: &[&str]) -> Result<Command> {
    let mut command = User::Current.cloister_run(scratch)?;
    command.args(arguments);
    Ok(command)
}

fn run(arguments: &[&str]) -> Result<Outcome> {
    cloister(&Scratch::new()?, arguments)?.run()
}

fn the_status_is_the_programs() -> Result<()> {
    for code in [0, 1, 42, 255] {
        let outcome = run(&["sh", "-c", &format!("exit {code}")])?.exits(code)?.prints("")?;
        ensure!(outcome.stderr.is_empty(), "{outcome}");
    }
    Ok(())
}

/// The kernel cannot be mapped from `/proc/self/exe` then.
fn the_command_can_be_started_by_way_of_the_dynamic_linker() -> Result<()> {
    let scratch = Scratch::new()?;
    wrap("/lib64/ld-linux-x86-64.so.2", &[], &cloister(&scratch, &["echo", "ran"])?).run()?.prints("ran\n").map(drop)
}

fn a_signal_gives_128_and_its_number() -> Result<()> {
    for signal in [6, 9, 11, 15, 64] {
        run(&["sh", "-c", &format!("kill -{signal} $$")])?.exits(128 + signal)?.prints("")?;
    }
    Ok(())
}

fn opening_a_terminal_does_not_tie_the_program_to_it() -> Result<()> {
    let program = "import os; master, other = os.openpty(); os.open(os.ttyname(other), os.O_RDWR); os.close(master)";
    run(&["/usr/bin/python3", "-c", program])?.success().map(drop)
}

fn a_mistake_of_the_users_gives_125() -> Result<()> {
    run(&["--rw", "no such folder", "echo"])?.exits(125)?.prints("")?.complains("no such folder").map(drop)
}

fn a_program_that_cannot_start_gives_126_and_the_reason() -> Result<()> {
    let whole = fs::read("/bin/true")?;
    let edited = |at: usize, byte: u8| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    let start = |contents: &[u8], mode| {
        let scratch = Scratch::new()?;
        let path = scratch.work().join("program");
        fs::write(&path, contents)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        let outcome = cloister(&scratch, &["./program"])?.run()?.exits(126)?.prints("")?.complains("program")?;
        anyhow::Ok(outcome.stderr.replace(&scratch.path().display().to_string(), ""))
    };
    start(&whole[..30], 0o755)?;
    start(&edited(4, 1), 0o755)?; // The class says 32 bits.
    let truncated = start(&whole[..100], 0o755)?;
    let foreign = start(&edited(18, 183), 0o755)?; // The machine says arm64.
    let forbidden = start(&whole, 0o644)?;
    let differ = truncated != foreign && foreign != forbidden && forbidden != truncated;
    ensure!(differ, "each fault needs a reason of its own:\n{truncated}{foreign}{forbidden}");
    Ok(())
}

fn a_missing_program_gives_127() -> Result<()> {
    for program in ["no-such-program", "./no-such-program", "/usr/bin/no-such-program"] {
        run(&[program])?.exits(127)?.prints("")?.complains("no-such-program")?;
    }
    Ok(())
}

fn standard_streams_can_be_pipes() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let mut running =
            configuration.command(&scratch, "sh")?.args(["-c", "cat; echo end; echo aside >&2"]).start()?;
        running.send("one\n")?;
        running.expect("one\n")?;
        running.send("two\n")?;
        running.finish()?.success()?.prints("one\ntwo\nend\n")?.complains("aside\n").map(drop)
    })
}

/// The host's shell shares each file's offset with the commands before and after ours.
fn standard_streams_can_be_files() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        fs::write(scratch.path().join("input"), "1\n2\n3\n")?;
        let mut command = configuration.command(&scratch, "sh")?;
        command.args(["-c", "read line; echo guest $line; echo error >&2"]);
        let script = r#"{ read line; echo host $line; "$@"; cat; } <../input >../output 2>&1; cat ../output"#;
        wrap("sh", &["-c", script, "sh"], &command).run()?.success()?.prints("host 1\nguest 2\nerror\n3\n").map(drop)
    })
}

fn a_closed_pipe_ends_the_writer() -> Result<()> {
    System::each(|configuration| {
        let scratch = Scratch::new()?;
        let script = r#""$@" | head -n 1; echo ${PIPESTATUS[0]}"#;
        let mut command = wrap("bash", &["-c", script, "bash"], &configuration.command(&scratch, "yes")?);
        command.run()?.success()?.prints("y\n141\n").map(drop)
    })
}

fn only_rw_allows_changes() -> Result<()> {
    let changes = [
        "echo more >> data/file",
        "touch data/new",
        "touch data/file",
        "truncate -s 0 data/file",
        "chmod 600 data/file",
        "mv data/file data/new",
        "rm data/file",
        "mkdir data/new",
        "ln -s file data/new",
        "ln data/file data/new",
    ];
    let snapshot = ["-c", "find data -printf '%p %s %m %n %T@\n' | sort"];
    for change in changes {
        let scratch = Scratch::new()?;
        fs::create_dir(scratch.work().join("data"))?;
        fs::write(scratch.work().join("data/file"), "text\n")?;
        File::open(scratch.work().join("data/file"))?.set_modified(std::time::UNIX_EPOCH)?;
        let look = || User::Current.command(&scratch, "sh")?.args(snapshot).run()?.success();
        let before = look()?;
        let script = format!("cat data/file; {change}");
        // The current folder is read-only by default, and --ro holds even inside a folder that is writable.
        for grants in [&[][..], &["--ro", "data"], &["--rw", ".", "--ro", "data"]] {
            let outcome = cloister(&scratch, grants)?.args(["sh", "-c", &script]).run()?;
            ensure!(!outcome.prints("text\n")?.complains("Read-only file system")?.status.success(), "{change}");
            look()?.matches(&before)?;
        }
        cloister(&scratch, &["--rw", "data", "sh", "-c", &script])?.run()?.success()?;
        ensure!(look()?.stdout != before.stdout, "with --rw, the host did not see {change:?}");
    }
    Ok(())
}

fn what_is_not_granted_is_invisible() -> Result<()> {
    let scratch = Scratch::new()?;
    let secret = scratch.path().join("hidden/secret");
    fs::create_dir(scratch.path().join("hidden"))?;
    fs::write(&secret, "text\n")?;
    symlink(&secret, scratch.work().join("absolute"))?;
    symlink("../hidden/secret", scratch.work().join("relative"))?;
    for path in [&secret.display().to_string(), "../hidden/secret", "absolute", "relative"] {
        cloister(&scratch, &["cat", path])?.run()?.exits(1)?.prints("")?.complains("No such file or directory")?;
        cloister(&scratch, &["--ro", "../hidden", "cat", path])?.run()?.success()?.prints("text\n")?;
    }
    cloister(&scratch, &["ls", ".."])?.run()?.success()?.prints("work\n").map(drop)
}

fn a_grant_can_appear_elsewhere() -> Result<()> {
    let scratch = Scratch::new()?;
    fs::write(scratch.path().join("settings"), "text\n")?;
    fs::create_dir(scratch.path().join("results"))?;
    let mut command = cloister(&scratch, &["--ro", "../settings:/in/one", "--rw", "../results:/out/put"])?;
    command.args(["sh", "-ec", "cd /out/put; cp /in/one copy; pwd -P; ls .. /in"]);
    command.run()?.success()?.prints("/out/put\n..:\nput\n\n/in:\none\n")?;
    ensure!(fs::read_to_string(scratch.path().join("results/copy"))? == "text\n", "the copy differs");
    Ok(())
}

fn paths_can_hold_spaces_and_accents() -> Result<()> {
    let scratch = Scratch::new()?;
    let folder = scratch.path().join("mes données");
    fs::create_dir(&folder)?;
    fs::write(folder.join("à lancer"), "#!/bin/sh\nprintf '[%s]' \"${PWD##*/}\" \"$@\" | tee 'le résultat'\n")?;
    fs::set_permissions(folder.join("à lancer"), Permissions::from_mode(0o755))?;
    let mut command = cloister(&scratch, &["--rw", "../mes données", "./à lancer", "très bien", ""])?;
    let outcome = command.current_dir(&folder).run()?.success()?.prints("[mes données][très bien][]")?;
    ensure!(fs::read_to_string(folder.join("le résultat"))? == outcome.stdout, "the file differs");
    Ok(())
}

fn only_harmless_and_named_variables_pass() -> Result<()> {
    let scratch = Scratch::new()?;
    let mut command = cloister(&scratch, &["--env", "NAMED", "--env", "SET=a=b é", "--env", "TZ=CET", "env"])?;
    let outcome = command.env("NAMED", "host").env("SECRET", "host").run()?.success()?;
    let mut variables: Vec<_> = outcome.stdout.lines().collect();
    variables.sort_unstable();
    let expected = "HOME=/nonexistent|LANG=C.UTF-8|NAMED=host|PATH=/usr/bin:/bin|SET=a=b é|TERM=dumb|TZ=CET";
    ensure!(variables.join("|") == expected, "{outcome}");
    Ok(())
}

fn the_trace_names_calls_on_standard_error() -> Result<()> {
    let outcome = run(&["--trace", "sh", "-c", "echo hello; exec 2>/dev/null; cat /no/such/file"])?;
    let outcome = outcome.exits(1)?.prints("hello\n")?.complains("execve(")?.complains("exit_group(1")?;
    let is_the_open = |line: &str| ["openat(", "\"/no/such/file\"", "ENOENT"].iter().all(|part| line.contains(part));
    ensure!(outcome.stderr.lines().any(is_the_open), "the trace lacks the failed open: {outcome}");
    Ok(())
}
