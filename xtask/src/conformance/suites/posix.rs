//! The Open POSIX suite's interface tests. A job is one program.

use std::path::Path;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::conformance::job::Job;

pub fn jobs(built: &Path) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for entry in WalkDir::new(built).sort_by_file_name() {
        let path = entry?.path().strip_prefix(built)?.display().to_string();
        if let Some(name) = path.strip_suffix(".test") {
            jobs.push(Job::new(name, [format!("/suite/{path}")], 90).reading(built, "/suite"));
        }
    }
    ensure!(!jobs.is_empty(), "{} has no programs such as fork/1-1.test; check --posix", built.display());
    Ok(jobs)
}
