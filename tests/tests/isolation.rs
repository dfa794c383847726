//! The kernel does its own work, and the host does not see it. Each test first shows that on Linux the host does.

use std::fs;

use anyhow::{Context, Result, ensure};
use cloister_tests::compile;
use cloister_tests::configuration::{Configuration, Folder, System, wrap};
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;

cloister_tests::suite![
    the_host_executes_no_guest_file,
    a_guest_pipe_is_no_host_pipe,
    getppid_makes_no_host_call,
    a_write_to_tmp_makes_no_host_call,
    the_host_sees_no_name_or_data_from_tmp,
    tmp_is_shared_by_guests_and_hidden_from_the_host,
];

/// The scripts spell this in two parts, so that it is not in their arguments.
const MARKER: &str = "unmistakable";

/// Runs a shell script under `strace -f`, requires its output, and returns the host's calls. `$0` is the workloads.
fn host_calls(system: System, script: &str, output: &str) -> Result<String> {
    let scratch = Scratch::new()?;
    let workloads = scratch.install(&compile::guest("workloads", env!("CARGO_TARGET_TMPDIR"))?, "workloads")?;
    let configuration = Configuration { folder: Folder::PrivateTmp, ..Configuration::on(system) };
    let mut command = configuration.command(&scratch, "sh")?;
    command.args(["-ec", &format!("cd \"$TEST_FOLDER\"; {script}")]).arg(workloads);
    let mut strace = wrap("strace", &["-f", "-y", "-s", "100", "-o", "../calls"], &command);
    strace.run()?.success().and_then(|outcome| outcome.prints(output)).context(configuration)?;
    Ok(fs::read_to_string(scratch.path().join("calls"))?)
}

fn lines_with<'a>(calls: &'a str, words: &[&str]) -> Vec<&'a str> {
    calls.lines().filter(|line| words.iter().any(|word| line.contains(word))).collect()
}

fn the_host_executes_no_guest_file() -> Result<()> {
    let script = "/bin/echo one; cp /bin/echo copy; ./copy two; perl -e 'exec qw(/bin/echo three)'";
    let calls = |system| host_calls(system, script, "one\ntwo\nthree\n");
    let names = [" execve(", " execveat("];
    ensure!(lines_with(&calls(System::Linux)?, &names).len() == 6, "strace missed an exec on Linux");
    for &system in System::UNDER_TEST {
        let calls = calls(system)?;
        let execs = lines_with(&calls, &names);
        let is_expected = matches!(execs[..], [_command, kernel] if kernel.contains("memfd:"));
        ensure!(is_expected, "expected only the command and its kernel:\n{}", execs.join("\n"));
    }
    Ok(())
}

fn a_guest_pipe_is_no_host_pipe() -> Result<()> {
    let look = |system, pipes: usize| {
        let calls = host_calls(system, &format!("echo unmis''takable {}| wc -c", "| cat ".repeat(pipes - 1)), "13\n")?;
        anyhow::Ok((lines_with(&calls, &[" pipe(", " pipe2(", " socketpair("]).len(), calls.contains(MARKER)))
    };
    ensure!(look(System::Linux, 5)? == (5, true), "strace missed a pipe or its data on Linux");
    let (own_pipes, _) = look(System::DEFAULT, 1)?;
    let (pipes, saw_data) = look(System::DEFAULT, 5)?;
    ensure!(pipes == own_pipes, "four more guest pipes took the host from {own_pipes} pipes to {pipes}");
    ensure!(!saw_data, "the data went through a host call");
    Ok(())
}

fn makes_no_host_call(workload: &str) -> Result<()> {
    const ROUNDS: usize = 5000;
    /// Enough calls that libc gets patched. A trap is a host signal.
    const WARM_UP: usize = 4000;
    let extra_calls = |system| {
        let count = |rounds| {
            let script = format!("echo {rounds} >rounds; exec \"$0\" --role {workload} <rounds");
            host_calls(system, &script, "ready\n").map(|calls| calls.lines().count())
        };
        anyhow::Ok(count(ROUNDS + WARM_UP)?.saturating_sub(count(WARM_UP)?))
    };
    ensure!(extra_calls(System::Linux)? >= ROUNDS, "strace missed calls on Linux");
    // How often the launcher and the kernel wait for each other varies a little from run to run.
    let extra = extra_calls(System::DEFAULT)?;
    ensure!(extra < 100, "{ROUNDS} more rounds made {extra} more host calls");
    Ok(())
}

fn getppid_makes_no_host_call() -> Result<()> {
    makes_no_host_call("getppid")
}

fn a_write_to_tmp_makes_no_host_call() -> Result<()> {
    makes_no_host_call("overwrite")
}

fn the_host_sees_no_name_or_data_from_tmp() -> Result<()> {
    let script = "word=unmis''takable; echo $word >$word; mv $word $word.2; wc -c <$word.2";
    ensure!(host_calls(System::Linux, script, "13\n")?.contains(MARKER), "strace missed the file on Linux");
    let calls = host_calls(System::DEFAULT, script, "13\n")?;
    ensure!(!calls.contains(MARKER), "the host saw:\n{}", lines_with(&calls, &[MARKER]).join("\n"));
    Ok(())
}

fn tmp_is_shared_by_guests_and_hidden_from_the_host() -> Result<()> {
    for (system, is_hidden) in [(System::Linux, false), (System::DEFAULT, true)] {
        for folder in ["/tmp", "/dev/shm"] {
            let scratch = Scratch::new()?;
            // This reserves a name in the host's folder, and removes what Linux writes there.
            let reserved = tempfile::tempdir_in(folder)?;
            let file = reserved.path().join("file");
            let script = r#"mkdir -p "${0%/*}"; sh -c 'echo text >"$0"' "$0"; cat "$0"; cat"#;
            let mut running =
                Configuration::on(system).command(&scratch, "sh")?.args(["-ec", script]).arg(&file).start()?;
            running.expect("text\n")?;
            ensure!(file.exists() != is_hidden, "{system:?}: the host's {} is wrong", file.display());
            running.finish()?.success()?;
            let mut another = Configuration::on(system).command(&scratch, "test")?;
            another.arg("-e").arg(&file).run()?.exits(is_hidden.into()).context("another application")?;
        }
    }
    Ok(())
}
