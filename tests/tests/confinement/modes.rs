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

use crate::scene::old_linux;

pub const ALL: [&str; 2] = ["namespace", "broker"];

type Test = (&'static str, fn() -> Result<()>);
pub const TESTS: [Test; 10] = [
    ("each_runs_a_program_that_sees_true_owners", each_runs_a_program_that_sees_true_owners),
    ("the_broker_stands_in_for_namespaces", the_broker_stands_in_for_namespaces),
    ("each_does_without_landlock", each_does_without_landlock),
    ("the_broker_stands_in_for_landlock", the_broker_stands_in_for_landlock),
    ("devices_work_only_in_a_grant_from_dev", devices_work_only_in_a_grant_from_dev),
    ("a_missing_feature_is_named", a_missing_feature_is_named),
    ("the_doctor_sees_a_missing_feature", the_doctor_sees_a_missing_feature),
    ("a_proc_of_another_namespace_is_refused", a_proc_of_another_namespace_is_refused),
    ("no_value_turns_it_off", no_value_turns_it_off),
    ("a_folder_is_refused_as_a_stream", a_folder_is_refused_as_a_stream),
];

const NO_MOUNTS: &str = "--inject=fsopen,mount:error=EPERM";
const NO_SECCOMP: &str = "--inject=seccomp:error=EINVAL";

pub fn users() -> Vec<User> {
    let mut users = vec![User::Current, User::unprivileged()];
    users.dedup();
    users
}

/// Skips the test unless this machine has what `mode` needs. It does not ask the product, which may be at fault.
pub fn require(user: User, mode: &str) -> Result<()> {
    static ABLE: Mutex<Vec<User>> = Mutex::new(Vec::new());
    if mode == "namespace" && !ABLE.lock().is_ok_and(|able| able.contains(&user)) {
        let script = "[ $(id -u) = 0 ] || user=-r; unshare $user --mount --pid --fork mount -t tmpfs none .";
        let scratch = Scratch::new()?;
        let outcome = user.command(&scratch, "sh")?.args(["-c", script]).run()?;
        ensure!(outcome.status.success(), Skip("this user cannot make namespaces here"));
        ABLE.lock().iter_mut().for_each(|able| able.push(user));
    }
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
    let scratch = Scratch::new()?;
    lacking(&[NO_MOUNTS], &scratch, &["run", "echo", "ran"])?.run()?.success()?.prints("ran\n").map(drop)
}

/// Starting a program and stopping a busy one each take a host signal.
fn each_does_without_landlock() -> Result<()> {
    for mode in ["broker", "namespace"] {
        require(User::Current, mode)?;
        let scratch = Scratch::new()?;
        let mut command = User::Current.command(&scratch, old_linux(&scratch)?)?;
        let script = "timeout 0.2 sh -c 'while :; do :; done'; echo $?; cat /etc/passwd | cmp - /etc/passwd";
        command.env("CLOISTER_CONFINEMENT", mode).arg(product::binary()?).args(["run", "sh", "-c", script]);
        command.run()?.success()?.prints("124\n")?;
    }
    Ok(())
}

fn the_broker_stands_in_for_landlock() -> Result<()> {
    require(User::Current, "namespace")?;
    let scratch = Scratch::new()?;
    let old_linux = old_linux(&scratch)?;
    let run = |mode, grant| -> Result<_> {
        let mut command = User::Current.command(&scratch, &old_linux)?;
        command.env("CLOISTER_CONFINEMENT", mode).arg(product::binary()?).args(["run", "--ro", grant, "true"]).run()
    };
    run("namespace", "/usr")?.success()?;
    run("namespace", "/dev:/host")?.exits(125)?.complains("lacks Landlock")?;
    run("", "/dev:/host")?.success().map(drop)
}

fn devices_work_only_in_a_grant_from_dev() -> Result<()> {
    for mode in ["broker", "namespace"] {
        require(User::Current, mode)?;
        let scratch = Scratch::new()?;
        let read = |grant| -> Result<_> {
            let mut command = User::Current.cloister_run(&scratch)?;
            command.env("CLOISTER_CONFINEMENT", mode).args(["--ro", grant, "od", "-An", "-N1", "/host/dev/zero"]).run()
        };
        read("/dev:/host/dev")?.success()?.prints(" 000000\n")?;
        read("/:/host")?.exits(1)?.complains("Permission denied")?;
    }
    Ok(())
}

fn a_missing_feature_is_named() -> Result<()> {
    let scratch = Scratch::new()?;
    let echo = |fault| lacking(&[fault], &scratch, &["run", "echo", "ran"]);
    echo(NO_SECCOMP)?.run()?.exits(125)?.prints("")?.complains("lacks seccomp filters")?;
    let outcome = echo(NO_MOUNTS)?.env("CLOISTER_CONFINEMENT", "namespace").run()?;
    outcome.exits(125)?.prints("")?.complains("namespaces (cannot").map(drop)
}

fn the_doctor_sees_a_missing_feature() -> Result<()> {
    let scratch = Scratch::new()?;
    let report = |fault, status| -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&lacking(&[fault], &scratch, &["doctor", "--json"])?.run()?.exits(status)?.stdout)?)
    };
    let (one, none) = (report(NO_MOUNTS, 0)?, report(NO_SECCOMP, 1)?);
    ensure!(one["features"]["namespace_mode"]["available"] == false, "{one:#}");
    ensure!(one["features"]["confinement"]["detail"] == "broker", "{one:#}");
    ensure!(none["platforms"]["direct"]["missing"] == serde_json::json!(["seccomp", "confinement"]), "{none:#}");
    Ok(())
}

fn a_proc_of_another_namespace_is_refused() -> Result<()> {
    require(User::unprivileged(), "namespace")?;
    let scratch = Scratch::new()?;
    let mut command = User::Current.cloister_run(&scratch)?;
    command.args(["echo", "ran"]);
    let outcome = wrap("unshare", &["-r", "--pid", "--fork"], &command).run()?;
    outcome.exits(125)?.prints("")?.complains("a /proc of this pid namespace").map(drop)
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
