//! The other suites' tests of semaphores, as host programs under `cloister sem run`. A job is `SUITE/JOB`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cloister_toolchain::{Cache, Package};

use super::{Suite, cpython, posix, stress_ng};
use crate::conformance::job::{Ending, Job, Passes};
use crate::conformance::lists::Lists;
use crate::{command, execute};

const STRESSORS: [&str; 2] = ["sem", "sem-sysv"];
/// CPython makes each of its locks from a semaphore.
const MODULES: [&str; 7] = [
    "test_multiprocessing_fork",
    "test_multiprocessing_forkserver",
    "test_multiprocessing_spawn",
    "test_queue",
    "test_thread",
    "test_threading",
    "test_threadsignals",
];

pub fn jobs(folder: &Path, lists: &Lists) -> Result<Vec<Job>> {
    let parts = [
        (Suite::Posix, posix::jobs(&build_posix(folder)?)?),
        (Suite::StressNg, STRESSORS.map(stress_ng::job).into()),
        (Suite::Cpython, MODULES.map(|name| cpython::job(name, lists.left_out_of(&format!("cpython/{name}")))).into()),
    ];
    let adopt =
        |suite: Suite, job: Job| Job { name: format!("{}/{}", suite.name(), job.name), stays_on_host: true, ..job };
    Ok(parts.into_iter().flat_map(|(suite, jobs)| jobs.into_iter().map(move |job| adopt(suite, job))).collect())
}

pub fn passes(job: &str, ending: &Ending) -> Passes {
    let suite = [Suite::Posix, Suite::StressNg, Suite::Cpython].into_iter().find(|suite| job.starts_with(suite.name()));
    suite.map(|suite| suite.passes(job, ending)).unwrap_or_default()
}

/// Builds the Open POSIX tests of the `sem_*` functions from Debian's source package, unless that has been done.
fn build_posix(folder: &Path) -> Result<PathBuf> {
    let built = folder.join("posix-semaphores");
    if !built.exists() {
        let draft = tempfile::tempdir_in(folder)?;
        let package = Package::new("posixtestsuite", "posixtestsuite-");
        let (tree, out) =
            (package.unpack(&Cache::open()?.watched(), draft.path().join("tree"))?, draft.path().join("out"));
        let interfaces = tree.join("conformance/interfaces");
        let pattern = format!("{}/sem_*/[0-9]*-[0-9]*.c", glob::Pattern::escape(&interfaces.to_string_lossy()));
        for source in glob::glob(&pattern)? {
            let source = source?;
            let program = out.join(source.strip_prefix(&interfaces)?).with_extension("test");
            fs::create_dir_all(program.parent().context("the test has no folder")?)?;
            let mut gcc = command("gcc -std=gnu99 -O2 -w -D_POSIX_C_SOURCE=200112L -pthread -I");
            execute(gcc.arg(tree.join("include")).arg(source).arg("-o").arg(program))?;
        }
        fs::rename(out, &built)?;
    }
    Ok(built)
}
