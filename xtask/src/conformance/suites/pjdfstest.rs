//! pjdfstest. A job is the cases for one call, in the private `/tmp`, in a host folder or on a volume.

use std::path::Path;

use anyhow::Result;

use crate::conformance::job::{Job, SCRATCH, VOLUME};
use crate::{command, execute};

const INSTALL: &str = "cargo install --quiet --debug pjdfstest@0.2.2 --root";
const SETTINGS: &str = "tests/conformance/pjdfstest-settings.toml";
/// Every group but the two that Linux lacks, `chflags` and `nfsv4acl`.
const CALLS: &str =
    "chmod chown ftruncate link mkdir mkfifo mknod open posix_fallocate rename rmdir symlink truncate unlink utimensat";

pub fn jobs(folder: &Path) -> Result<Vec<Job>> {
    let tools = folder.join("tools");
    execute(command(INSTALL).arg(&tools))?;
    let mut jobs = Vec::new();
    for (place, path) in [("tmp", "/tmp"), ("rw", SCRATCH), ("volume", VOLUME)] {
        for call in CALLS.split(' ') {
            let line = format!("/suite/pjdfstest -c /settings.toml -s /dev/shm -p {path} ::tests::{call}::");
            let job = Job { has_volume: path == VOLUME, ..Job::new(format!("{place}/{call}"), line.split(' '), 120) };
            jobs.push(job.reading(tools.join("bin"), "/suite").reading(SETTINGS, "/settings.toml"));
        }
    }
    Ok(jobs)
}

/// The cases that passed, each without its call's name.
pub fn passes(output: &str) -> Vec<String> {
    let names = output.lines().filter_map(|line| line.strip_suffix(" ok")?.trim_end().split_once("::"));
    names.map(|(_, case)| case.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_ok_is_a_pass() {
        let output = "link::count::fifo     ok\nlink::erofs  skipped\n\tnot ok\nlink::eloop  FAILED\nSummary: 1 failed";
        assert_eq!(super::passes(output), ["count::fifo"]);
    }
}
