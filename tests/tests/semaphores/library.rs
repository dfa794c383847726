//! Programs of the host's, with glibc's semaphores and then with the library's.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cloister_tests::compile::Linking;
use cloister_tests::configuration::User;
use cloister_tests::host::eventually;
use cloister_tests::run::{Run, TIME_LIMIT};
use cloister_tests::suite::{Skip, Trial, test};
use rustix::process::Signal;

use crate::service::{SOURCES, Site};

const PROGRAMS: [&str; 6] = ["named", "unnamed", "sets", "processes", "interruptions", "kills"];
/// Each has fewer threads than some programs have processes.
const SERVICES: [(&str, &str); 3] = [
    ("process", "--threads 4"),
    ("semaphore", "--threads 4 --binding semaphore"),
    ("switchless", "--threads 4 --switchless"),
];

pub fn tests() -> Vec<Trial> {
    let mut tests = cloister_tests::tests! {
        once: [
            python_shares_locks_with_no_file,
            a_count_that_is_written_to_memory_grants_nothing,
            a_child_can_open_while_another_thread_does,
            a_fork_that_cannot_reach_the_service_says_so,
            a_streak_of_calls_goes_to_the_worker,
            waiters_fail_when_the_service_is_killed,
            tampering_breaks_only_the_file_vault_that_has_glibcs_semaphores,
        ]
    };
    tests.extend(PROGRAMS.map(|name| test(format!("library::{name}"), move || behaves_as_with_glibc(name))));
    tests
}

fn behaves_as_with_glibc(name: &str) -> Result<()> {
    let linux = Site::new()?;
    let reference =
        linux.command(User::Current, linux.build(name, Linking::Pie)?)?.run()?.success().context("glibc")?;
    ensure!(reference.stdout.contains("\nok ") && !reference.stdout.contains("\nFAIL"), "{reference}");
    for (kind, flags) in SERVICES {
        let site = Site::new()?;
        let _service = site.serve(&format!("{flags} --allow-user 65534"))?;
        site.run(site.build(name, Linking::Pie)?)?.run()?.matches(&reference).context(kind)?;
        ensure!(site.count("/counters/entries")? > 0, "it did not use the enclave");
        if name == "kills" && kind != "switchless" {
            ensure!(site.count("/evictions")? > 0, "no process was killed while it had one of the enclave's threads");
        }
        eventually(|| (site.count("/clients")? == 0).then_some(()).context("a session outlives its process"))?;
    }
    Ok(())
}

fn python_shares_locks_with_no_file() -> Result<()> {
    let (site, script) = (Site::new()?, Path::new(SOURCES).join("workers.py"));
    let _service = site.serve("")?;
    let expected = ["fork", "spawn", "forkserver"].map(|method| format!("{method} 300 5050 True False\n")).concat();
    site.command(User::Current, "python3")?.arg(&script).run()?.prints(&expected)?.complains("/dev/shm: True\n")?;
    site.run("python3")?.arg(&script).run()?.success()?.prints(&expected)?.complains("/dev/shm: False\n")?;
    ensure!(site.count("/counters/opens")? > 0 && site.count("/counters/waits")? >= 900);
    Ok(())
}

fn a_count_that_is_written_to_memory_grants_nothing() -> Result<()> {
    let site = Site::new()?;
    let (_service, _) = (site.serve("")?, site.build("unlike", Linking::Pie)?);
    let verdicts = |script| -> Result<Vec<String>> {
        Ok(site.ok(script)?.stdout.lines().filter_map(|line| Some(line.split_once(": ")?.1.to_owned())).collect())
    };
    let [glibc, ours] =
        [verdicts("unlike tampering; rmdir tampering")?, verdicts("cloister sem run unlike tampering")?];
    ensure!(glibc == ["granted"; 6], "{glibc:?}");
    ensure!(ours == ["EAGAIN", "EAGAIN", "EAGAIN", "EINVAL", "EINVAL", "EINVAL"], "{ours:?}");
    Ok(())
}

fn a_child_can_open_while_another_thread_does() -> Result<()> {
    let site = Site::new()?;
    let _service = site.serve("")?;
    site.run(site.build("unlike", Linking::Pie)?)?.arg("forks_beside_opens").run()?.success().map(drop)
}

fn a_fork_that_cannot_reach_the_service_says_so() -> Result<()> {
    let site = Site::new()?;
    let _service = site.serve("")?;
    let outcome = site.run(site.build("unlike", Linking::Pie)?)?.arg("forks_with_no_free_descriptor").run()?;
    outcome.success()?.complains("a child will lack its parent's named semaphores").map(drop)
}

fn a_streak_of_calls_goes_to_the_worker() -> Result<()> {
    ensure!(std::thread::available_parallelism()?.get() > 1, Skip("the worker needs a processor of its own"));
    let site = Site::new()?;
    let (_service, _) = (site.serve("--switchless")?, site.build("unlike", Linking::Pie)?);
    // On a busy machine the worker may not get one for a while.
    let start = Instant::now();
    while site.count("/counters/switchless")? == 0 {
        ensure!(start.elapsed() < TIME_LIMIT, "the worker served no call");
        site.ok("cloister sem run unlike busy; rmdir busy")?;
    }
    Ok(())
}

fn waiters_fail_when_the_service_is_killed() -> Result<()> {
    let site = Site::new()?;
    let service = site.serve("")?;
    let mut program = site.run(site.build("unlike", Linking::Pie)?)?.arg("orphaned").start()?;
    program.expect("all are waiting")?;
    service.signal(Signal::KILL)?;
    program.finish()?.success()?.complains("the semaphore service has ended")?;
    site.ok("LD_PRELOAD=$(cloister sem library) unlike unserved")?
        .complains("start it with `cloister sem serve`")
        .map(drop)
}

fn tampering_breaks_only_the_file_vault_that_has_glibcs_semaphores() -> Result<()> {
    let site = Site::new()?;
    let mut recipe = site.shell("cp -RT \"$0\" .; CLOISTER_PLATFORM=sgx-model ./run.sh")?;
    let outcome = recipe.arg(Path::new(SOURCES).join("../../examples/file-vault")).run()?.success()?;
    let results: Vec<_> = outcome.stdout.lines().filter_map(|line| Some(line.split_once(": ")?.1)).collect();
    let (whole, lost) = ("2 files stored, 2 found again", "2 files stored, 1 found again");
    let (within, beyond) =
        ("6 clients served, 0 let in with no workspace", "5 clients served, 1 let in with no workspace");
    let [glibc, ours] = [[whole, lost, lost, within, beyond, beyond], [whole, whole, whole, within, within, within]];
    ensure!(results == [glibc, ours].concat(), "{outcome}");
    Ok(())
}
