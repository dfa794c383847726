//! The tests of Go's standard library. A job is one top-level test, with its subtests.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::output_of;
use crate::conformance::job::{Job, Share};
use crate::{command, execute};

const PACKAGES: [&str; 4] = ["os", "syscall", "net", "runtime"];

pub fn jobs(folder: &Path) -> Result<Vec<Job>> {
    let root = output_of(&mut command("go env GOROOT"))?;
    let root = root.trim_end();
    // Many tests build programs. With no cache, each would compile the standard library again.
    let cache = Share { host: folder.join("go/cache"), as_domains: None, inside: "/cache".to_owned(), writable: true };
    fs::create_dir_all(&cache.host)?;

    let mut jobs = Vec::new();
    for package in PACKAGES {
        let (binary, source) = (folder.join(format!("go/{package}.test")), format!("{root}/src/{package}"));
        execute(command("go test -c -vet=off -o").arg(&binary).arg(package).env("GOCACHE", &cache.host))?;
        for test in output_of(Command::new(&binary).arg("-test.list=^Test").current_dir(&source))?.lines() {
            let program = format!("/suite/{package}.test");
            // `-test.short` also turns off the tests that need an outside network.
            let words = [&program, "-test.short", "-test.v", &format!("-test.run=^{test}$")];
            let mut job = Job::new(format!("{package}/{test}"), words, 180);
            job.variables = vec![("GOCACHE", cache.inside.clone()), ("PATH", format!("{root}/bin:/usr/bin:/usr/sbin"))];
            job.start_in = Some(source.clone());
            job.shares.push(cache.clone());
            jobs.push(job.reading(folder.join("go"), "/suite").reading(root, root));
        }
    }
    Ok(jobs)
}

/// Whether the job's test says that it passed, and not that it was skipped.
pub fn passed(job: &str, output: &str) -> bool {
    let test = job.rsplit('/').next().unwrap_or(job);
    output.contains(&format!("--- PASS: {test} ("))
}

#[cfg(test)]
mod tests {
    use super::passed;

    #[test]
    fn neither_a_skip_nor_a_subtest_is_a_pass() {
        assert!(passed("os/TestA", "=== RUN   TestA\n--- PASS: TestA (0.00s)\nPASS\n"));
        assert!(!passed("os/TestA", "--- SKIP: TestA (0.00s)\n    --- PASS: TestA/b (0.00s)\nPASS\n"));
    }
}
