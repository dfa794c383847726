//! The choice of a mode, with the real kernel. `strace` stands in for a machine that lacks a feature.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use cloister_tests::configuration::{User, wrap};
use cloister_tests::product;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::Skip;

pub const ALL: [&str; 2] = ["namespace", "broker"];

type Test = (&'static str, fn() -> Result<()>);
pub const TESTS: [Test; 7] = [
    ("each_runs_a_program_that_sees_true_owners", each_runs_a_program_that_sees_true_owners),
    ("the_broker_stands_in_for_namespaces", the_broker_stands_in_for_namespaces),
    ("namespaces_do_without_landlock", namespaces_do_without_landlock),
    ("a_missing_feature_is_named", a_missing_feature_is_named),
    ("the_doctor_sees_a_missing_feature", the_doctor_sees_a_missing_feature),
    ("no_value_turns_it_off", no_value_turns_it_off),
    ("a_folder_is_refused_as_a_stream", a_folder_is_refused_as_a_stream),
];

const NO_MOUNTS: &str = "--inject=fsopen,mount:error=EPERM";
const NO_LANDLOCK: &str = "--inject=landlock_create_ruleset:error=ENOSYS";
const OLD_LANDLOCK: &str = "--inject=landlock_create_ruleset:retval=5";
const NO_SECCOMP: &str = "--inject=seccomp:error=EINVAL";

pub fn users() -> Vec<User> {
    let mut users = vec![User::Current, User::unprivileged()];
    users.dedup();
    users
}

/// Skips the test unless this machine has what `mode` needs. It does not ask the product, which may be at fault.
pub fn require(user: User, mode: &str) -> Result<()> {
    static KNOWN: Mutex<Vec<(User, String)>> = Mutex::new(Vec::new());
    let key = (user, mode.to_owned());
    if KNOWN.lock().is_ok_and(|known| known.contains(&key)) {
        return Ok(());
    }
    let scratch = Scratch::new()?;
    let passes = |script| anyhow::Ok(user.command(&scratch, "sh")?.args(["-c", script]).run()?.status.success());
    if mode == "broker" {
        ensure!(passes("perl -e 'exit(syscall(444, 0, 0, 1) < 6)'")?, Skip("Landlock cannot keep signals in here"));
    } else {
        let script = "[ $(id -u) = 0 ] || user=-r; unshare $user --mount --pid --fork mount -t tmpfs none .";
        ensure!(passes(script)?, Skip("this user cannot make namespaces here"));
    }
    KNOWN.lock().iter_mut().for_each(|known| known.push(key.clone()));
    Ok(())
}

/// Runs the command with `arguments` on a machine that has these faults.
fn lacking(faults: &[&str], scratch: &Scratch, arguments: &[&str]) -> Result<Command> {
    let mut command = User::Current.command(scratch, product::binary()?)?;
    command.args(arguments).env_remove("CLOISTER_CONFINEMENT");
    Ok(wrap("strace", &[&["-f", "-o", "/dev/null"], faults].concat(), &command))
}

fn each_runs_a_program_that_sees_true_owners() -> Result<()> {
    for (user, mode) in users().into_iter().flat_map(|user| ALL.map(|mode| (user, mode))) {
        require(user, mode)?;
        let scratch = Scratch::new()?;
        let mut command = user.cloister_run(&scratch)?;
        let script = "echo text > file; chmod 600 file; stat -c %u:%g file /etc/passwd";
        let outcome =
            command.env("CLOISTER_CONFINEMENT", mode).args(["--rw", ".", "sh", "-c", script]).run()?.success()?;
        let (own, other) = (fs::metadata(scratch.work().join("file"))?, fs::metadata("/etc/passwd")?);
        outcome.prints(&format!("{}:{}\n{}:{}\n", own.uid(), own.gid(), other.uid(), other.gid()))?;
    }
    Ok(())
}

fn the_broker_stands_in_for_namespaces() -> Result<()> {
    require(User::Current, "broker")?;
    let scratch = Scratch::new()?;
    lacking(&[NO_MOUNTS], &scratch, &["run", "echo", "ran"])?.run()?.success()?.prints("ran\n").map(drop)
}

fn namespaces_do_without_landlock() -> Result<()> {
    require(User::Current, "namespace")?;
    let scratch = Scratch::new()?;
    lacking(&[NO_LANDLOCK], &scratch, &["run", "echo", "ran"])?.run()?.success()?.prints("ran\n").map(drop)
}

fn a_missing_feature_is_named() -> Result<()> {
    let scratch = Scratch::new()?;
    let refusal = |faults| lacking(faults, &scratch, &["run", "echo", "ran"])?.run()?.exits(125)?.prints("");
    refusal(&[NO_MOUNTS, NO_LANDLOCK])?.complains("namespaces")?.complains("Landlock from Linux 6.12 on")?;
    refusal(&[NO_SECCOMP])?.complains("seccomp filters")?;
    let mut old = lacking(&[OLD_LANDLOCK], &scratch, &["run", "echo", "ran"])?;
    old.env("CLOISTER_CONFINEMENT", "broker").run()?.exits(125)?.prints("")?.complains("ABI 5").map(drop)
}

fn the_doctor_sees_a_missing_feature() -> Result<()> {
    require(User::Current, "broker")?;
    let scratch = Scratch::new()?;
    let report = |faults, status| -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&lacking(faults, &scratch, &["doctor", "--json"])?.run()?.exits(status)?.stdout)?)
    };
    let (one, none) = (report(&[NO_MOUNTS], 0)?, report(&[NO_MOUNTS, NO_LANDLOCK], 1)?);
    ensure!(one["features"]["namespace_mode"]["available"] == false, "{one:#}");
    ensure!(one["features"]["confinement"]["detail"] == "broker", "{one:#}");
    ensure!(none["platforms"]["direct"]["missing"] == serde_json::json!(["confinement"]), "{none:#}");
    Ok(())
}

fn no_value_turns_it_off() -> Result<()> {
    let scratch = Scratch::new()?;
    let mut command = User::Current.cloister_run(&scratch)?;
    command.env("CLOISTER_CONFINEMENT", "none").args(["echo", "ran"]);
    command.run()?.exits(125)?.prints("")?.complains("`namespace` or `broker`").map(drop)
}

fn a_folder_is_refused_as_a_stream() -> Result<()> {
    let scratch = Scratch::new()?;
    let mut command = User::Current.cloister_run(&scratch)?;
    let mut command = wrap("sh", &["-c", r#""$@" < .."#, "sh"], command.args(["echo", "ran"]));
    command.run()?.exits(125)?.prints("")?.complains("standard input is a folder").map(drop)
}
