//! Attestation, the key server, images and operation. Most tests are the scripts in `tests/deployment`. Those in its folder
//! `long` run only with `--include-ignored`.

mod replicas;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use cloister_tests::compile::files_in;
use cloister_tests::configuration::User;
use cloister_tests::product;
use cloister_tests::run::Run;
use cloister_tests::scratch::Scratch;
use cloister_tests::suite::{self, Skip};

const TESTS: &str = env!("CARGO_MANIFEST_DIR");
/// It is only there to end a hang.
const TIME_LIMIT: Duration = Duration::from_secs(900);

/// The scripts that need programs which not every machine has.
const NEEDS: [(&str, &[&str], &str); 3] = [
    ("kubernetes", &["etcd", "kube-apiserver", "kubectl"], "it needs etcd, kube-apiserver and kubectl on PATH"),
    ("replicas-with-enclaves", &["/usr/lib/postgresql"], "it needs Debian's package postgresql"),
    ("tutorial-postgresql", &["psql", "/usr/lib/postgresql"], "it needs Debian's package postgresql"),
];

fn main() -> Result<ExitCode> {
    let mut tests = vec![suite::test("replicas", replicas::a_thousand_releases_survive_a_kill)];
    for (folder, is_long) in [("deployment", false), ("deployment/long", true)] {
        for script in files_in(&Path::new(TESTS).join(folder), "sh")? {
            let name = script.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if ["gdb", "images"].contains(&&*name) && User::unprivileged() != User::Current {
                let (script, name) = (script.clone(), name.clone());
                tests.push(suite::test(format!("{name} as a user"), move || run(&script, &name, User::Ordinary)));
            }
            tests
                .push(suite::test(name.clone(), move || run(&script, &name, User::Current)).with_ignored_flag(is_long));
        }
    }
    Ok(suite::run(tests))
}

fn run(script: &Path, name: &str, user: User) -> Result<()> {
    let (scratch, folders) =
        (Scratch::new()?, Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default())));
    for (_, programs, reason) in NEEDS.iter().filter(|(script, ..)| *script == name) {
        ensure!(
            programs.iter().all(|program| folders.iter().any(|folder| folder.join(program).exists())),
            Skip(reason)
        );
    }
    let may_contain =
        || Ok::<_, anyhow::Error>(user.command(&scratch, "unshare")?.args(["--mount", "true"]).run()?.status.success());
    ensure!(name != "container" || may_contain()?, Skip("it needs root, and a mount namespace"));
    let is_root = user == User::Current && rustix::process::geteuid().is_root();
    let has_yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() != "0");
    ensure!(name != "gdb" || is_root || !has_yama, Skip("Yama lets only root attach to a process"));

    let binary = product::strip_into(&scratch.bin())?;
    let parts =
        [&Path::new(TESTS).join("volumes/prelude.bash"), &Path::new(TESTS).join("deployment/prelude.bash"), script];
    let text = parts.into_iter().map(fs::read_to_string).collect::<Result<String, _>>()?;
    let path = env::join_paths([scratch.bin(), "/usr/bin".into(), "/usr/sbin".into()].into_iter().chain(folders))?;
    let mut command = user.command(&scratch, "bash")?;
    command.args(["-c", &(text + "echo done")]).env("CLOISTER", binary).env("PATH", path);
    command.env("PROJECT", Path::new(TESTS).join("..")).run_within(TIME_LIMIT)?.success()?.prints("done\n").map(drop)
}
