//! `cloister volume` and `cloister run --volume`, driven by the scripts in `tests/volumes`.
//!
//! Each script runs as root and as an ordinary user, and one whose name starts with `run` in both modes of confinement.

use std::fs::{self, File};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cloister_tests::compile::files_in;
use cloister_tests::configuration::{User, wrap};
use cloister_tests::product;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{self, Skip};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/volumes");

/// What root mounts for a script, in a namespace that only the script has.
const MOUNTS: [(&str, &str); 2] = [
    // Distributions let anyone open /dev/fuse, and some containers do not.
    ("mount", "mount -t tmpfs none ../disk && mknod -m 666 ../disk/fuse c 10 229 && mount -B ../disk/fuse /dev/fuse"),
    ("run-full-disk", "mount -t tmpfs -o size=32m none ../disk"),
];

/// What a script finds beside the command, as `sample.xz`.
const SAMPLES: [(&str, &str); 2] =
    [("run-layer-sample", "layer-version-1.vol.xz"), ("run-sealed-sample", "sealed-version-1.tar.xz")];

fn main() -> Result<ExitCode> {
    let mut users = vec![("", User::Current)];
    users.extend((User::unprivileged() != User::Current).then_some((" as a user", User::Ordinary)));
    let mut tests = Vec::new();
    for script in files_in(Path::new(SCRIPTS), "sh")? {
        let name = script.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let modes = [("", ""), (" in the broker mode", "broker")];
        for (how, mode) in modes.into_iter().take(if name.starts_with("run") { 2 } else { 1 }) {
            for &(who, user) in &users {
                let (script, name) = (script.clone(), name.clone());
                tests.push(suite::test(format!("{name}{who}{how}"), move || run(&script, &name, user, mode)));
            }
        }
    }
    Ok(suite::run(tests))
}

fn run(script: &Path, name: &str, user: User, mode: &str) -> Result<()> {
    let scratch = Scratch::new()?;
    let binary = scratch.install(product::binary()?, "cloister")?;
    if let Some((_, sample)) = SAMPLES.iter().find(|(script, _)| *script == name) {
        scratch.install(&Path::new(SCRIPTS).join(sample), "sample.xz")?;
    }
    let text = fs::read_to_string(Path::new(SCRIPTS).join("prelude.bash"))? + &fs::read_to_string(script)?;
    let mut command = user.command(&scratch, "bash")?;
    command.args(["-c", &(text + "echo done")]).env("CLOISTER", binary).env("CLOISTER_CONFINEMENT", mode);
    if let Some((_, mounts)) = MOUNTS.iter().find(|(script, _)| *script == name) {
        let may_mount = User::Current.command(&scratch, "unshare")?.args(["--mount", "true"]).run()?.status.success();
        ensure!(may_mount, Skip("it needs root, and a mount namespace"));
        ensure!(name != "mount" || File::open("/dev/fuse").is_ok(), Skip("it needs /dev/fuse"));
        fs::create_dir(scratch.path().join("disk"))?;
        let switch = if user == User::Ordinary { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
        command =
            wrap("unshare", &["--mount", "sh", "-c", &format!("{mounts} && exec {switch} \"$@\""), "sh"], &command);
    }
    command.run()?.success()?.prints("done\n").map(drop)
}
